"""Training examples: moments drawn from customers' lifetimes, each with the wait that followed it.

A long history is cut into pieces, so that one step of training stays short. A piece starts from the
carry with which the piece before it last ended, so the network meets the same long memories in
training as in serving.
"""

from dataclasses import dataclass

import numpy as np

from churn_core.arrays import Floats, Ints, Mask, bounds_of, ranges
from churn_core.events.facts import facts_after_each_row
from churn_core.events.window import Windows
from churn_core.model.card import Card
from churn_core.model.features import NO_STEP, RunningFeatures
from churn_core.times import DAY
from trainer.fitting.stretches import as_served, stretches_of

PIECE_STEPS = 32


@dataclass(frozen=True)
class Moments:
    """Cutoffs, each after row `rows[i]` and within piece `pieces[owners[i]]`."""

    pieces: Ints
    owners: Ints
    rows: Ints
    at: Ints
    wait: Floats  # as a share of the time to the deadline, until the outcome or until observation ended
    happened: Mask
    units_left: Floats  # the time to the deadline, in the definition's hazard units
    from_definition: Floats


class Examples:
    def __init__(self, card: Card, histories: Windows, since: int, until: int) -> None:
        """Cutoffs lie in [since, until). The histories hold all the events before `until`, with none evicted."""
        self._until, self._definition = until, card.definition
        self.windows, self._stretches = as_served(histories, stretches_of(self._definition, histories, since, until))
        windows = self.windows
        self.times: Ints = windows.rows["time"].copy()
        self._facts = facts_after_each_row(windows)
        self.trace = RunningFeatures(card).trace(windows)
        is_step = self.trace.types != NO_STEP
        self.step_rows = np.flatnonzero(is_step)
        self.last_step = np.cumsum(is_step) - 1
        self._cut_pieces(np.searchsorted(self.step_rows, windows.bounds))
        self._mass = np.append(0.0, np.cumsum(self._stretches["mass"]))
        self._piece_mass = self._mass[np.append(self.step_rows[self.piece_starts], len(self.times))]

    def unreached_pasts(self) -> tuple[Ints, Windows]:
        """The pieces that can be drawn though the piece before them cannot, and all that came before each."""
        drawn = np.diff(self._piece_mass) > 0
        pieces = np.flatnonzero(drawn[1:] & ~drawn[:-1] & self.continued[:-1]) + 1
        rows = self.step_rows[self.piece_starts[pieces]]
        owners = np.searchsorted(self.windows.bounds, rows, "right") - 1
        return pieces, self.windows.take(owners, rows - self.windows.bounds[owners])

    @property
    def exposure_days(self) -> float:
        return float(self._mass[-1] / DAY)

    def pieces_within(self, steps: int) -> int:
        """How many drawn pieces hold about this many steps."""
        return int(steps / np.average(self.piece_lengths, weights=np.diff(self._piece_mass)))

    def draw(self, rng: np.random.Generator, pieces: int, cutoffs: int) -> Moments:
        """About `cutoffs` moments, uniform over active time, from at most `pieces` pieces."""
        marks = (np.arange(pieces) + rng.random(pieces)) * (self._mass[-1] / pieces)
        drawn = np.repeat(np.searchsorted(self._piece_mass, marks, "right") - 1, max(1, cutoffs // pieces))
        mass = rng.uniform(self._piece_mass[drawn], self._piece_mass[drawn + 1])
        mass = np.minimum(mass, np.nextafter(self._piece_mass[drawn + 1], 0))
        rows = np.searchsorted(self._mass, mass, "right") - 1
        stretch, facts, definition = self._stretches.take(rows), self._facts.take(rows), self._definition
        into = (mass - self._mass[rows]) / stretch["weight"]
        if definition.lapsed_weight:
            into += np.maximum(into - stretch["active"], 0) * (1 / definition.lapsed_weight - 1)
        at = np.minimum(stretch["opens"] + into.astype(np.int64), stretch["outcome"])
        left = np.maximum(definition.deadline(facts, at) - at, 1)
        watched_until = np.minimum(at + left, self._until)
        distinct, owners = np.unique(drawn, return_inverse=True)
        return Moments(
            distinct,
            owners,
            rows,
            at,
            wait=(np.minimum(stretch["outcome"], watched_until) - at) / left,
            happened=stretch["outcome"] < watched_until,
            units_left=left / definition.hazard_unit(facts),
            from_definition=definition.inputs(facts, at),
        )

    def _cut_pieces(self, step_bounds: Ints) -> None:
        counts = -(-np.diff(step_bounds) // PIECE_STEPS)
        rank = ranges(np.zeros_like(counts), counts)
        self.piece_starts = np.repeat(step_bounds[:-1], counts) + rank * PIECE_STEPS
        self.piece_lengths = np.diff(np.append(self.piece_starts, step_bounds[-1]))
        self.continued = np.ones(len(rank), np.bool_)
        """Whether the next piece is the same customer's."""
        self.continued[bounds_of(counts)[1:][counts > 0] - 1] = False

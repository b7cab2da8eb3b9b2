"""Training examples: moments drawn from customers' lifetimes, each with the wait that followed it.

A long history is cut into pieces, so that one step of training stays short. A piece starts from the
carry with which the piece before it last ended, so the network meets the same long memories in
training as in serving.
"""

from dataclasses import dataclass

import numpy as np

from churn_core.arrays import Floats, Ints, Mask, bounds_of, ranges
from churn_core.events.rows import CANCEL, ORDER, SIGNUP
from churn_core.events.window import Windows
from churn_core.model.features import NO_STEP
from churn_core.model.scoring import Model
from churn_core.times import DAY, FOREVER

PIECE_STEPS = 32
LAPSED_WEIGHT = 0.2
"""How much a day counts once a horizon has passed in silence: those customers are easy, and mostly lost."""


@dataclass(frozen=True)
class Moments:
    """Cutoffs, each after row `rows[i]` and within piece `pieces[owners[i]]`."""

    pieces: Ints
    owners: Ints
    rows: Ints
    at: Ints
    wait: Floats  # in horizons, until the outcome or until observation ended
    happened: Mask


class Examples:
    def __init__(self, model: Model, windows: Windows, since: int, until: int) -> None:
        """Cutoffs lie in [since, until). The windows hold only events before `until`."""
        self.until, self.horizon = until, model.card.horizon
        self.times: Ints = windows.rows["time"].copy()
        blank = model.features.blank(len(windows))
        self.trace = model.features.advance(blank, windows, np.zeros(len(windows), np.int64))

        is_step = self.trace.types != NO_STEP
        self.step_rows = np.flatnonzero(is_step)
        self.last_step = np.cumsum(is_step) - 1
        self._cut_pieces(np.searchsorted(self.step_rows, windows.bounds))

        kinds = np.where(windows.rows["ignored"], -1, windows.rows["kind"].astype(np.int64))
        by_cancel = model.card.churn == "cancel"
        self._outcome = _next_time(windows, kinds == (CANCEL if by_cancel else ORDER))
        started = _last_time(windows, (kinds == ORDER) | ((kinds == SIGNUP) & by_cancel))
        scored = started > (_last_time(windows, kinds == CANCEL) if by_cancel else 0)

        # After each row lies a stretch of cutoffs: first while the customer is active, then lapsed.
        self._opens = np.maximum(self.times + 1, since)
        closes = np.minimum(_next_time(windows, np.ones(len(kinds), np.bool_)) + 1, until)
        closes = np.where(scored, np.maximum(closes, self._opens), self._opens)
        lapses = closes if by_cancel else np.clip(started + self.horizon, self._opens, closes)
        self._active = lapses - self._opens
        self._mass = np.append(0.0, np.cumsum(self._active + LAPSED_WEIGHT * (closes - lapses)))
        self._piece_mass = self._mass[np.append(self.step_rows[self.piece_starts], len(kinds))]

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
        into = mass - self._mass[rows]
        into += np.maximum(into - self._active[rows], 0) * (1 / LAPSED_WEIGHT - 1)
        at = np.minimum(self._opens[rows] + into.astype(np.int64), self._outcome[rows])
        watched_until = np.minimum(at + self.horizon, self.until)
        wait = (np.minimum(self._outcome[rows], watched_until) - at) / self.horizon
        distinct, owners = np.unique(drawn, return_inverse=True)
        return Moments(distinct, owners, rows, at, wait, self._outcome[rows] < watched_until)

    def _cut_pieces(self, step_bounds: Ints) -> None:
        counts = -(-np.diff(step_bounds) // PIECE_STEPS)
        rank = ranges(np.zeros_like(counts), counts)
        self.piece_starts = np.repeat(step_bounds[:-1], counts) + rank * PIECE_STEPS
        self.piece_lengths = np.diff(np.append(self.piece_starts, step_bounds[-1]))
        self.continued = np.ones(len(rank), np.bool_)
        """Whether the next piece is the same customer's."""
        self.continued[bounds_of(counts)[1:][counts > 0] - 1] = False


def _next_time(windows: Windows, marked: Mask) -> Ints:
    """For each row, the time of the same customer's next marked row, or FOREVER."""
    marks = np.append(np.flatnonzero(marked), len(marked))
    following = marks[np.cumsum(marked)]
    times = np.append(windows.rows["time"], FOREVER)[following]
    return np.where(following < np.repeat(windows.bounds[1:], windows.lengths), times, FOREVER)


def _last_time(windows: Windows, marked: Mask) -> Ints:
    """For each row, the time of the same customer's latest marked row so far, or zero."""
    latest = np.maximum.accumulate(np.where(marked, np.arange(len(marked)), -1))
    return np.where(latest >= np.repeat(windows.bounds[:-1], windows.lengths), windows.rows["time"][latest], 0)

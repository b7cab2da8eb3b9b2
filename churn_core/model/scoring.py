"""A model at work. The worker, `score` and the backtest all get their risks from this class."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from churn_core.arrays import Floats, Ints, bounds_of, ranges
from churn_core.events.window import Windows
from churn_core.model.card import Card
from churn_core.model.devices import upload
from churn_core.model.features import NO_STEP, RunningFeatures, Trace
from churn_core.model.network import BIN_EDGES, Network
from churn_core.times import DAY

ROWS_AT_ONCE = 65_536
"""Bounds the memory that one call to the network takes."""
CACHED_ROWS = 1024
"""With this many, the head's layers stay in the CPU's cache."""
BIN_WIDTHS = np.diff(BIN_EDGES)


class Model:
    """A customer's *state* is one float32 row: their running features, then the network's carry."""

    def __init__(self, card: Card, device: torch.device | None = None) -> None:
        self.card = card
        self.device = device or torch.device("cpu")
        self.features = RunningFeatures(card)
        self.network = Network(card, torch.from_numpy(self.features.rates)).to(self.device).eval()
        self.state_width = self.features.width + self.network.carry_width

    def blank(self, count: int) -> Floats:
        return np.hstack([self.features.blank(count), np.zeros((count, self.network.carry_width), np.float32)])

    def states_of(self, windows: Windows) -> Floats:
        return self.advance(self.blank(len(windows)), windows, np.zeros(len(windows), np.int64))

    def advance(self, states: Floats, windows: Windows, done: Ints) -> Floats:
        """The states after each window's rows beyond its first `done`."""
        new_rows = windows.lengths - done
        if new_rows.sum() <= ROWS_AT_ONCE:
            return self._advance(states, windows, done)
        advanced = np.empty_like(states)
        for part in _alike_in_length(new_rows):
            advanced[part] = self._advance(states[part], windows.take(part), done[part])
        return advanced

    @torch.inference_mode()
    def hazards(self, states: Floats, last_row: Ints, at: Ints) -> Floats:
        """The cumulative hazard at the end of each bin, given silence from `last_row` until `at`."""
        width = self.features.width
        days = np.stack([np.maximum(at - last_row, 0), at], 1) / DAY
        result = np.empty((len(states), len(BIN_WIDTHS)))
        size = CACHED_ROWS if self.device.type == "cpu" else ROWS_AT_ONCE
        for start in range(0, len(states), size):
            part = slice(start, start + size)
            state, when = self._tensors(states[part], days[part].astype(np.float32))
            memory = self.network.recall(state[:, width:])
            result[part] = self.network(memory, state[:, :width], when[:, 0], when[:, 1]).exp().cpu().numpy()
        return np.cumsum(result * BIN_WIDTHS, 1)

    def risk(self, states: Floats, last_row: Ints, at: Ints) -> Floats:
        nothing_happens: Floats = np.exp(-self.hazards(states, last_row, at)[:, -1])
        return nothing_happens if self.card.churn == "inactivity" else 1 - nothing_happens

    def _tensors(self, *arrays: NDArray[Any]) -> list[Tensor]:
        return list(map(torch.from_numpy, arrays)) if self.device.type == "cpu" else upload(arrays, self.device)

    @torch.inference_mode()
    def _advance(self, states: Floats, windows: Windows, done: Ints) -> Floats:
        width = self.features.width
        states, sums = states.copy(), states[:, :width].copy()
        trace = self.features.advance(sums, windows, done)
        states[:, :width] = sums
        if self.card.architecture.recurrent and (trace.types != NO_STEP).any():
            moved, wave_sizes, owners, _, columns = _in_waves(trace, windows.lengths - done)
            *inputs, rows, carry = self._tensors(*columns, owners, states[moved, width:])
            carry = self.network.step(self.network.inputs(*inputs), wave_sizes, rows, carry)
            states[moved, width:] = carry.cpu().numpy()
        return states

    @torch.inference_mode()
    def attention(self, windows: Windows) -> Floats:
        """The share of its customer's attention that each row has."""
        weights, shape = np.zeros(len(windows.rows)), self.card.architecture
        trace = self.features.advance(self.features.blank(len(windows)), windows, np.zeros(len(windows), np.int64))
        if shape.recurrent and shape.attention and (trace.types != NO_STEP).any():
            _, wave_sizes, owners, rows, columns = _in_waves(trace, windows.lengths)
            scores = self.network.weights(self.network.inputs(*self._tensors(*columns)), wave_sizes).cpu().numpy()
            weights[rows] = scores / np.bincount(owners, scores)[owners]
        return weights


def _in_waves(trace: Trace, lengths: Ints) -> tuple[Ints, Tensor, Ints, Ints, list[NDArray[Any]]]:
    """The steps of a trace: who has any, each wave's size, and each step's customer, row and columns."""
    steps = np.flatnonzero(trace.types != NO_STEP)
    moved, wave_sizes, owners, order = _waves(np.searchsorted(steps, bounds_of(lengths)))
    rows = steps[order]
    return moved, torch.from_numpy(wave_sizes), owners, rows, [column.take(rows, 0) for column in trace]


def _waves(bounds: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Lay runs out wave by wave: the runs, longest first; each wave's size; each item's run and index."""
    lengths = np.diff(bounds)
    runs = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    sizes = np.cumsum(np.bincount(lengths)[:0:-1])[::-1].copy()
    owners = ranges(np.zeros_like(sizes), sizes)
    return runs, sizes, owners, bounds[runs][owners] + np.repeat(np.arange(len(sizes)), sizes)


def _alike_in_length(lengths: Ints) -> Iterator[Ints]:
    """Groups of about ROWS_AT_ONCE rows. Like lengths go together, so that few groups need many waves."""
    order = np.argsort(lengths, kind="stable")
    group = np.cumsum(lengths[order]) // ROWS_AT_ONCE
    yield from np.split(order, np.flatnonzero(np.diff(group)) + 1)

"""Running features: a vector of sums for each customer, which one event updates in constant time.

Between events a column stays as it is, ages or decays. So the vector at any later moment follows
from the stored one and the silence, with no event and no recurrent step.
"""

from typing import NamedTuple

import numpy as np

from churn_core.arrays import Codes, Floats, Ints, Mask, Structs
from churn_core.compiled import compiled
from churn_core.events.rows import CANCEL, ORDER, REFUND, SIGNUP, TRAIT, trait_code, type_code
from churn_core.events.window import Windows
from churn_core.model.card import Card
from churn_core.times import DAY

# Columns that age, in days.
SINCE_EVENT, SINCE_ORDER, TENURE = range(3)
AGEING = 3
# Columns that stay as they are.
ORDER_DAYS, ORDERS, SPEND, GAP_MEAN, GAP_VARIANCE, LAST_GAP, LAST_AMOUNT, CANCELLED = range(3, 11)
# Columns that decay, with these time constants in horizons. Then come the traits.
ORDER_DECAYS = (1 / 8, 1 / 2, 2.0, 8.0)
TYPE_DECAYS = (1 / 4, 2.0)
RECENT_ORDER_DAYS = 11
RECENT_SPEND = RECENT_ORDER_DAYS + len(ORDER_DECAYS)
RECENT_BY_TYPE = RECENT_SPEND + len(ORDER_DECAYS)

NO_STEP = -1


class Trace(NamedTuple):
    """What each row did. Rows that the recurrent cell passes over have the type NO_STEP."""

    types: Ints  # [rows]
    events: Floats  # [rows, 3]: days since the previous event, amount, quantity
    sums: Floats  # [rows, width], just after the row


class RunningFeatures:
    def __init__(self, card: Card) -> None:
        vocabulary = card.vocabulary
        self._types = np.array([type_code(name) for name in vocabulary.types], np.uint32)
        self._traits = np.array([trait_code(trait.name) for trait in vocabulary.traits], np.uint32)
        self._numeric = np.array([bool(trait.knots) for trait in vocabulary.traits], np.bool_)
        # Orders are the first type, and have columns of their own.
        decays = ORDER_DECAYS * 2 + TYPE_DECAYS * (len(self._types) - 1)
        self.rates = np.zeros(RECENT_ORDER_DAYS + len(decays), np.float32)
        """The decay per day of each column before the traits."""
        self.rates[RECENT_ORDER_DAYS:] = 1 / (np.array(decays) * card.horizon_days)
        self.width = len(self.rates) + len(self._traits)

    def blank(self, count: int) -> Floats:
        sums = np.zeros((count, self.width), np.float32)
        sums[:, len(self.rates) :] = np.nan
        return sums

    def advance(self, sums: Floats, windows: Windows, done: Ints) -> Trace:
        """Update `sums` in place with each window's rows after its first `done`."""
        size = int((windows.lengths - done).sum())
        trace = Trace(np.full(size, NO_STEP), np.zeros((size, 3), np.float32), np.empty((size, self.width), np.float32))
        _advance(
            sums, windows.rows, windows.bounds, windows.pins, done,
            self.rates, self._types, self._traits, self._numeric, *trace,
        )  # fmt: skip
        return trace


@compiled
def _advance(
    all_sums: Floats, rows: Structs, bounds: Ints, pins: Structs, done: Ints,
    rates: Floats, types: Codes, traits: Codes, numeric: Mask,
    out_types: Ints, out_events: Floats, out_sums: Floats,
) -> None:  # fmt: skip
    out = 0
    for c in range(len(done)):
        sums, start = all_sums[c], bounds[c] + done[c]
        previous, order_day = _resume(rows[bounds[c] : start])
        for row in rows[start : bounds[c + 1]]:
            if not row["ignored"]:
                at, kind = row["time"], row["kind"]
                if previous:
                    _pass_time(sums, rates, (at - previous) / DAY)
                previous = at
                slot = _find(traits if kind == TRAIT else types, row["name"])
                if slot >= 0 and kind == TRAIT:
                    sums[len(rates) + slot] = _trait_value(row["amount"], row["quantity"], numeric[slot])
                elif slot >= 0:
                    out_types[out] = slot
                    out_events[out, 0] = sums[SINCE_EVENT]
                    out_events[out, 1] = row["amount"]
                    out_events[out, 2] = row["quantity"]
                    joined = pins[c]["joined"]
                    sums[TENURE] = (at - joined) / DAY if 0 < joined <= at else 0.0
                    _count_event(sums, kind, slot, row["amount"])
                    if kind == ORDER:
                        _count_order(sums, row["amount"], at // DAY, order_day)
                        order_day = at // DAY
            for column in range(len(sums)):
                out_sums[out, column] = sums[column]
            out += 1


@compiled
def _resume(earlier: Structs) -> tuple[int, int]:
    """The time of the last counted row, and the day of the last order."""
    previous = 0
    for i in range(len(earlier) - 1, -1, -1):
        if not earlier[i]["ignored"]:
            previous = max(previous, earlier[i]["time"])
            if earlier[i]["kind"] == ORDER:
                return previous, earlier[i]["time"] // DAY
    return previous, 0


@compiled
def _find(codes: Codes, code: int) -> int:
    for i in range(len(codes)):
        if codes[i] == code:
            return i
    return -1


@compiled
def _pass_time(sums: Floats, rates: Floats, days: float) -> None:
    for column in range(AGEING):
        sums[column] += days
    for column in range(RECENT_ORDER_DAYS, len(rates)):
        if sums[column]:
            sums[column] *= np.exp(-rates[column] * np.float32(days))


@compiled
def _trait_value(number: float, code: float, numeric: bool) -> float:
    if code == 0 or (numeric and code < 0):
        return np.nan
    return number if numeric else abs(code)


@compiled
def _count_event(sums: Floats, kind: int, slot: int, amount: float) -> None:
    sums[SINCE_EVENT] = 0
    if kind != ORDER:
        for k in range(len(TYPE_DECAYS)):
            sums[RECENT_BY_TYPE + (slot - 1) * len(TYPE_DECAYS) + k] += 1
    if kind in (ORDER, SIGNUP, CANCEL):
        sums[CANCELLED] = kind == CANCEL
    if kind in (ORDER, REFUND):
        spent = amount if kind == ORDER else -amount
        sums[SPEND] = max(sums[SPEND] + spent, 0)
        for column in range(RECENT_SPEND, RECENT_BY_TYPE):
            sums[column] = max(sums[column] + spent, 0)


@compiled
def _count_order(sums: Floats, amount: float, day: int, previous_day: int) -> None:
    sums[SINCE_ORDER] = 0
    sums[ORDERS] += 1
    if day == previous_day:
        sums[LAST_AMOUNT] += amount
        return
    sums[LAST_AMOUNT] = amount
    if previous_day:
        # Welford's update, over the logarithms of the gaps between order days.
        gaps, log_gap = sums[ORDER_DAYS], np.log(day - previous_day)
        deviation = log_gap - sums[GAP_MEAN]
        sums[GAP_MEAN] += deviation / gaps
        sums[GAP_VARIANCE] += (deviation * (log_gap - sums[GAP_MEAN]) - sums[GAP_VARIANCE]) / gaps
        sums[LAST_GAP] = day - previous_day
    sums[ORDER_DAYS] += 1
    for column in range(RECENT_ORDER_DAYS, RECENT_SPEND):
        sums[column] += 1

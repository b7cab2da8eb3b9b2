"""The window: a customer's events in a total order, bounded, and the model's whole input.

A window is a function of the set of events, whatever batches they came in. Two rules keep it so.
Each cap drops only what no further event could bring back. And the later copies of an id are flagged
rather than removed, since removing one could free a place for an event that was already dropped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from churn_core.arrays import Ints, Mask, Structs, bounds_of, ranges
from churn_core.compiled import compiled
from churn_core.events.log import EventLog
from churn_core.events.rows import INTERACTION, ORDER, ROW, SIGNUP, TRAIT
from churn_core.times import DAY, FOREVER, NEVER

MAX_ORDERS = 1024
MAX_INTERACTIONS = 256
DAILY_ORDERS = 256
DAILY_INTERACTIONS = 128
DAILY_OF_ONE_TYPE = 16
PINNED_OF_ONE_NAME = 4
MAX_TRAIT_ROWS = 256
VISITOR_MEMORY = 90 * DAY
"""A pause this long erases what someone did before they first ordered or signed up."""

PINS = np.dtype(
    [
        ("joined", "<i8"),  # the first order or sign-up, which eviction must not move
        ("order_floor", "<i4"),  # days before these two have been evicted
        ("interaction_floor", "<i4"),
    ]
)
REWRITTEN = -1


@dataclass(frozen=True)
class Windows:
    """Several customers' windows, back to back. Customer `i` has `rows[bounds[i]:bounds[i + 1]]`."""

    rows: Structs
    bounds: Ints
    pins: Structs

    @staticmethod
    def empty(count: int) -> "Windows":
        return Windows(np.zeros(0, ROW), np.zeros(count + 1, np.int64), np.zeros(count, PINS))

    @staticmethod
    def of(log: EventLog, *, evict: bool = True) -> "Windows":
        """Training passes `evict=False`, as each moment of the past had its own recent events."""
        return Windows.empty(len(log.customers)).merge(log, evict=evict)[0]

    @staticmethod
    def join(parts: Sequence["Windows"]) -> "Windows":
        lengths = np.concatenate([part.lengths for part in parts])
        rows, pins = (np.concatenate([getattr(part, name) for part in parts]) for name in ("rows", "pins"))
        return Windows(rows, bounds_of(lengths), pins)

    def __len__(self) -> int:
        return len(self.pins)

    @property
    def lengths(self) -> Ints:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def owners(self) -> Ints:
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def joined(self) -> Ints:
        """Who has ordered or signed up."""
        return np.flatnonzero(self.pins["joined"])

    def counted(self, index: int) -> Structs:
        """One customer's rows, as the model sees them."""
        rows = self.rows[self.bounds[index] : self.bounds[index + 1]]
        return rows.compress(~rows["ignored"])

    def take(self, chosen: Ints) -> "Windows":
        lengths = self.lengths[chosen]
        rows = self.rows.take(ranges(self.bounds[chosen], lengths))
        return Windows(rows, bounds_of(lengths), self.pins.take(chosen))

    def where(self, keep: Mask) -> "Windows":
        return Windows(self.rows.compress(keep), bounds_of(keep.astype(np.int64))[self.bounds], self.pins)

    def before(self, at: Ints) -> "Windows":
        """Each window as it stood at its own time."""
        return self.where(self.rows["time"] < np.repeat(at, self.lengths))

    def merge(self, log: EventLog, *, evict: bool = True) -> tuple["Windows", Ints]:
        """Add events. Also gives each window's old length if it only grew at the end, else REWRITTEN."""
        new = log.rows.take(np.lexsort((log.rows["name"], log.rows["id"], log.rows["time"], log.owners)))
        new_bounds = bounds_of(np.bincount(log.owners, minlength=len(self)))
        pins, rows = self.pins.copy(), np.empty(len(self.rows) + len(new), ROW)
        bounds, intact = _merge(self.rows, self.bounds, new, new_bounds, pins, evict, rows)
        return Windows(rows[: bounds[-1]], bounds, pins), intact


@compiled
def _merge(
    old: Structs, old_bounds: Ints, new: Structs, new_bounds: Ints, pins: Structs, evict: bool, out: Structs
) -> tuple[Ints, Ints]:
    bounds = np.zeros(len(pins) + 1, np.int64)
    intact = np.empty(len(pins), np.int64)
    for c in range(len(pins)):
        before, pin = old[old_bounds[c] : old_bounds[c + 1]], pins[c]
        joined, arrivals = pin["joined"], new[new_bounds[c] : new_bounds[c + 1]]
        if joined != NEVER and _only_follow(before, arrivals, pin):
            bounds[c + 1], intact[c] = _copy(arrivals, out, _copy(before, out, bounds[c])), len(before)
            continue
        window = _interleave(before, arrivals, out[bounds[c] :])
        _pin_joining(window, pin)
        window = _cap_days(window, pin)
        if evict:
            window = _evict_pinned(_evict_days(window, pin))
        _flag_ignored(window, pin["joined"])
        bounds[c + 1] = bounds[c] + len(window)
        grew = (joined == NEVER or joined == pin["joined"]) and _starts_with(window, before)
        intact[c] = len(before) if grew else REWRITTEN
    return bounds, intact


@compiled
def _copy(rows: Structs, out: Structs, at: int) -> int:
    """Put rows at a position, and give the position after them."""
    target = out[at:]
    for i in range(len(rows)):
        target[i] = rows[i]
    return at + len(rows)


@compiled
def _place(row: Any) -> tuple[int, int, int]:
    return row["time"], row["id"], row["name"]


@compiled
def _content(row: Any) -> tuple[float, float]:
    return row["amount"], row["quantity"]


@compiled
def _interleave(old: Structs, new: Structs, out: Structs) -> Structs:
    """Merge two sorted runs. Of two copies at one instant the greater stays, whichever came first."""
    i = j = size = 0
    while i < len(old) or j < len(new):
        if j == len(new) or (i < len(old) and _place(old[i]) <= _place(new[j])):
            row = old[i]
            i += 1
        else:
            row = new[j]
            j += 1
        if size == 0 or _place(row) != _place(out[size - 1]):
            out[size] = row
            size += 1
        elif _content(row) > _content(out[size - 1]):
            out[size - 1] = row
    return out[:size]


@compiled
def _only_follow(old: Structs, new: Structs, pin: Any) -> bool:
    """The common case, which needs none of the rules: a few new ids after the last event, and no cap near."""
    if len(new) > DAILY_OF_ONE_TYPE or len(old) == 0:
        return False
    same_day = orders = clashes = 0
    for j in range(len(new)):
        if new[j]["kind"] > INTERACTION or new[j]["time"] <= (new[j - 1] if j else old[-1])["time"]:
            return False
        for i in range(len(old)):
            clashes += old[i]["id"] == new[j]["id"]
        for i in range(j):
            clashes += new[i]["id"] == new[j]["id"]
    day_start = new[0]["time"] // DAY * DAY if len(new) else FOREVER
    for i in range(len(old)):
        same_day += old[i]["time"] >= day_start
        orders += old[i]["kind"] == ORDER
    interactions = len(old) - orders
    return bool(
        clashes == 0
        and day_start >= max(pin["order_floor"], pin["interaction_floor"]) * DAY
        and old[-1]["time"] >= pin["joined"]
        and same_day + len(new) <= DAILY_OF_ONE_TYPE
        and orders + len(new) <= MAX_ORDERS
        and interactions + len(new) <= MAX_INTERACTIONS
    )


@compiled
def _pin_joining(window: Structs, pin: Any) -> None:
    for row in window:
        if row["kind"] == ORDER or row["kind"] == SIGNUP:
            if pin["joined"] == NEVER or row["time"] < pin["joined"]:
                pin["joined"] = row["time"]
            return


@compiled
def _count_name(rows: Structs, start: int, end: int, name: int) -> int:
    count = 0
    for i in range(start, end):
        count += rows[i]["name"] == name
    return count


@compiled
def _cap_days(window: Structs, pin: Any) -> Structs:
    """Keep each day's first events, and nothing from a day that has been evicted."""
    size = day_start = orders = interactions = 0
    today = -1
    for row in window:
        day = row["time"] // DAY
        if day != today:
            today, day_start, orders, interactions = day, size, 0, 0
        if row["kind"] == ORDER:
            if day < pin["order_floor"] or orders == DAILY_ORDERS:
                continue
            orders += 1
        elif row["kind"] <= INTERACTION:
            if day < pin["interaction_floor"] or interactions == DAILY_INTERACTIONS:
                continue
            crowded = interactions >= DAILY_OF_ONE_TYPE
            if crowded and _count_name(window, day_start, size, row["name"]) == DAILY_OF_ONE_TYPE:
                continue
            interactions += 1
        window[size] = row
        size += 1
    return window[:size]


@compiled
def _evict_days(window: Structs, pin: Any) -> Structs:
    """Meet the caps by dropping whole oldest days."""
    orders = interactions = 0
    for i in range(len(window) - 1, -1, -1):
        kind = window[i]["kind"]
        orders += kind == ORDER
        interactions += ORDER < kind <= INTERACTION
        if kind == ORDER and orders == MAX_ORDERS + 1:
            pin["order_floor"] = window[i]["time"] // DAY + 1
        if ORDER < kind <= INTERACTION and interactions == MAX_INTERACTIONS + 1:
            pin["interaction_floor"] = window[i]["time"] // DAY + 1
    over = orders > MAX_ORDERS or interactions > MAX_INTERACTIONS
    return _cap_days(window, pin) if over else window


@compiled
def _evict_pinned(window: Structs) -> Structs:
    """Sign-ups, cancellations and traits outlive the caps, but only the latest few of each name."""
    pinned = 0
    for i in range(len(window)):
        pinned += window[i]["kind"] > INTERACTION
    if pinned <= PINNED_OF_ONE_NAME:
        return window
    names, keep = np.empty(pinned, np.uint32), np.ones(len(window), np.bool_)
    kept = traits = 0
    for i in range(len(window) - 1, -1, -1):
        kind, name = window[i]["kind"], window[i]["name"]
        if kind > INTERACTION:
            full = kind == TRAIT and traits == MAX_TRAIT_ROWS
            keep[i] = not full and np.count_nonzero(names[:kept] == name) < PINNED_OF_ONE_NAME
            names[kept] = name
            kept += keep[i]
            traits += keep[i] and kind == TRAIT
    size = 0
    for i in range(len(window)):
        window[size] = window[i]
        size += keep[i]
    return window[:size]


@compiled
def _flag_ignored(window: Structs, joined: int) -> None:
    """Flag the later copies of an id, and the visits that VISITOR_MEMORY has erased."""
    erased_before = previous = NEVER
    for row in window:
        if joined != NEVER and row["time"] > joined:
            break
        if row["kind"] != TRAIT:
            if row["time"] - previous >= VISITOR_MEMORY:
                erased_before = row["time"]
            previous = row["time"]
    # An open-addressing set of row numbers. Ids are hashes already.
    slots = np.full(2 * len(window) + 1, -1, np.int32)
    for i in range(len(window)):
        row = window[i]
        row["ignored"] = row["kind"] == INTERACTION and row["time"] < erased_before
        if not row["ignored"]:
            slot = np.int64((row["id"] >> np.uint64(32)) * np.uint64(len(slots)) >> np.uint64(32))
            while slots[slot] >= 0 and window[slots[slot]]["id"] != row["id"]:
                slot = (slot + 1) % len(slots)
            row["ignored"] = slots[slot] >= 0
            slots[slot] = i


@compiled
def _starts_with(window: Structs, before: Structs) -> bool:
    if len(window) < len(before):
        return False
    for i in range(len(before)):
        new, old = window[i], before[i]
        if _place(new) != _place(old) or _content(new) != _content(old) or new["ignored"] != old["ignored"]:
            return False
    return True

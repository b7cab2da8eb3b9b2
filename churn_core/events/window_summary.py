"""A small summary of each window, which lets most new events be appended without reading the window from Redis."""

from typing import Any

import numpy as np

from churn_core.arrays import Ints, Mask, Structs
from churn_core.compiled import compiled
from churn_core.events.rows import ORDER, REFUND, SIGNUP, TRAIT
from churn_core.events.window_rules import (
    DAILY_OF_ONE_TYPE,
    DAILY_ORDERS,
    MAX_ORDERS,
    MAX_TYPES,
    ORDER_LANE,
    assign_lanes,
    most_of_one_type,
    type_of,
)
from churn_core.times import DAY, NEVER

_MOST_WORDS = 128
_MOST_TALLIES = 16
_BUSY_ROWS = 64
SUMMARY = np.dtype(
    [
        ("joined_at", "<i8"),
        ("spare", "u1"),  # how many rows of any type can be added before a limit could matter
        ("last_day_rows", "u1"),
        ("tallies", "u1"),  # a busy customer has those two figures for each type, in the first of `words`
        ("words_used", "u1"),
        ("words", "<i8", _MOST_WORDS),  # the tallies, and then a Bloom filter of ids that grows with the window
    ]
)

# A tally packs three numbers into one word: a type, its rows on the last day, and how many more rows it has room for.
_TYPE_UNIT = 1 << 24
_DAY_UNIT = 1 << 12
_ORDER_TYPE = 1 << 32


@compiled
def summarise(rows: Structs, bounds: Ints, joined_at: Ints, chosen: Ints, summaries: Structs) -> None:
    """Write the summary of each window at its `chosen` place."""
    lanes = np.empty(len(rows), np.int16)
    types = np.empty(MAX_TYPES + 1, np.int64)
    counts = np.empty((4, ORDER_LANE + 1), np.int64)
    total = counts[0]
    on_last_day = counts[1]
    after_first_day = counts[2]
    first_day = counts[3]
    for c in range(len(chosen)):
        window = rows[bounds[c] : bounds[c + 1]]
        summary = summaries[chosen[c]]
        type_count = assign_lanes(window, types, lanes)
        words = summary["words"]
        last_day_rows = 0
        counts[:, :type_count] = 0
        counts[:, ORDER_LANE] = 0
        for i in range(len(window)):
            lane = lanes[i]
            day = window[i]["time"] // DAY
            last_day_rows += day == window[-1]["time"] // DAY
            if lane >= 0:
                first_day[lane] = first_day[lane] or day
                total[lane] += 1
                on_last_day[lane] += day == window[-1]["time"] // DAY
                after_first_day[lane] += day != first_day[lane]

        commonest = total[:type_count].max() if type_count else 0
        spare = 0
        tallies = 0
        if len(window) and not window[-1]["ignored"]:
            while (
                total[ORDER_LANE] + spare < MAX_ORDERS
                and type_count + spare < MAX_TYPES
                and commonest + spare < most_of_one_type(type_count + spare + 1)
            ):
                spare += 1
            if type_count < _MOST_TALLIES and (len(window) >= _BUSY_ROWS or 2 * last_day_rows >= DAILY_OF_ONE_TYPE):
                tallies = type_count + 1
        for place in range(tallies):
            # A type's first day is evicted when its later days reach the limit.
            lane = place if place < type_count else ORDER_LANE
            code, limit = (
                (types[lane], most_of_one_type(type_count)) if place < type_count else (_ORDER_TYPE, MAX_ORDERS)
            )
            words[place] = code * _TYPE_UNIT + on_last_day[lane] * _DAY_UNIT + limit - 1 - after_first_day[lane]

        used = min(tallies + 2 + len(window) // 6, _MOST_WORDS)
        summary["joined_at"], summary["spare"], summary["last_day_rows"] = joined_at[c], spare, min(last_day_rows, 255)
        summary["tallies"] = tallies
        summary["words_used"] = used
        words[tallies:used] = 0
        for i in range(len(window)):
            _remember(summary, window[i]["id"])


@compiled
def try_append(new: Structs, bounds: Ints, last_rows: Ints, summaries: Structs) -> tuple[Mask, Mask]:
    """Try to append each customer's new rows from their summary alone.

    Gives a mask of the customers for whom that worked, and a mask of the rows to keep, as some are past a day's limit.
    The summaries of those customers are brought up to date. Any other summary is left invalid, and must be made again.
    """
    settled = np.ones(len(summaries), np.bool_)
    kept = np.ones(len(new), np.bool_)
    for c in range(len(summaries)):
        summary = summaries[c]
        previous = last_rows[c]
        for i in range(bounds[c], bounds[c + 1]):
            row = new[i]
            at = new[i]["time"]
            if at <= previous or not NEVER < summary["joined_at"] < at or _needs_the_window(row):
                settled[c] = False
            elif summary["tallies"]:
                settled[c], kept[i] = _count_by_type(summary, row, at // DAY != previous // DAY)
            else:
                day_rows = 1 + summary["last_day_rows"] * (at // DAY == previous // DAY)
                settled[c] = summary["spare"] > 0 and day_rows <= DAILY_OF_ONE_TYPE
                summary["spare"] = summary["spare"] - 1
                summary["last_day_rows"] = day_rows
            if not settled[c] or (kept[i] and _remember(summary, row["id"])):
                settled[c] = False
                kept[bounds[c] : i + 1] = True
                break
            previous = at if kept[i] else previous
    return settled, kept


@compiled
def _needs_the_window(row: Any) -> bool:
    names_its_order = row["kind"] == REFUND and row["order"]
    return bool(SIGNUP <= row["kind"] <= TRAIT or row["subscription"] or row["payment"] or names_its_order)


@compiled
def _count_by_type(summary: Any, row: Any, new_day: bool) -> tuple[bool, bool]:
    """Count a row in the tallies. Gives whether the tallies were enough to decide about it, and whether it is kept."""
    code, daily = (_ORDER_TYPE, DAILY_ORDERS) if row["kind"] == ORDER else (type_of(row), DAILY_OF_ONE_TYPE)
    words = summary["words"]
    found = -1
    for place in range(np.int64(summary["tallies"])):
        words[place] -= new_day * (words[place] % _TYPE_UNIT // _DAY_UNIT * _DAY_UNIT)
        found = place if words[place] // _TYPE_UNIT == code else found
    if found >= 0 and words[found] % _TYPE_UNIT // _DAY_UNIT >= daily:
        return True, False
    if found < 0 or words[found] % _DAY_UNIT == 0:
        return False, True
    words[found] += _DAY_UNIT - 1
    return True, True


@compiled
def _remember(summary: Any, row_id: Any) -> bool:
    """Add an id to the Bloom filter, and say whether it may have been there.

    Ids are hashes already, so none is hashed again.
    """
    words = summary["words"]
    first = np.int64(summary["tallies"])
    known = True
    for shift in range(0, 64, 16):
        bit = (
            np.int64(row_id >> np.uint64(shift) & np.uint64(0xFFFF)) * 64 * (np.int64(summary["words_used"]) - first)
            >> 16
        )
        known &= (words[first + (bit >> 6)] >> (bit & 63)) & 1 == 1
        words[first + (bit >> 6)] |= 1 << (bit & 63)
    return known

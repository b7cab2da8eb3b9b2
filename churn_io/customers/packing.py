"""Rows in their stored form, at 15 to 27 bytes each, and 16 more where they name an order or a subscription."""

from typing import Any

import numpy as np

from churn_core.arrays import Ints, Structs
from churn_core.compiled import compiled
from churn_core.events.rows import ORDER, ROW, type_code
from churn_core.events.window import Windows
from churn_io.store.arguments import Bytes, Runs

# A stored row is a byte of flags, 6 bytes of time and 8 of id. Then come whichever of the rest its flags name.
_KIND, _IGNORED, _NAME, _AMOUNT, _QUANTITY, _SMALL_QUANTITY = 7, 8, 16, 32, 64, 128
_LINKED = _KIND
"""In place of the kind: that follows at the row's end, with its scope, order, subscription and period."""
_SHORTEST_ROW, _LONGEST_ROW = 15, 43
_ORDER_NAME = type_code("order")


def pack_rows(windows: Windows) -> Runs:
    out, bounds = np.empty(len(windows.rows) * _LONGEST_ROW, np.uint8), np.zeros(len(windows) + 1, np.int64)
    _pack_rows(windows.rows, windows.bounds, out, bounds)
    return Runs(out, bounds[:-1], np.diff(bounds))


def unpack_rows(packed: Runs, joined_at: Ints) -> Windows:
    rows, bounds = np.empty(packed.lengths.sum() // _SHORTEST_ROW, ROW), np.zeros(len(joined_at) + 1, np.int64)
    _unpack_rows(*packed, rows, bounds)
    return Windows(rows[: bounds[-1]], bounds, joined_at)


@compiled
def _pack_rows(rows: Structs, bounds: Ints, out: Bytes, out_bounds: Ints) -> None:
    at = 0
    for c in range(len(bounds) - 1):
        for row in rows[bounds[c] : bounds[c + 1]]:
            start, quantity = at, row["quantity"]
            flags = row["kind"] | _IGNORED * row["ignored"]
            at = _put(out, _put(out, at + 1, row["time"], 6), row["id"], 8)
            if row["kind"] != ORDER or row["name"] != _ORDER_NAME:
                flags, at = flags | _NAME, _put(out, at, row["name"], 4)
            if row["amount"] != 0:
                flags, at = flags | _AMOUNT, _put(out, at, np.float32(row["amount"]).view(np.uint32), 4)
            if 0 < quantity < 256 and quantity == int(quantity):
                flags, at = flags | _SMALL_QUANTITY, _put(out, at, int(quantity), 1)
            elif quantity != 0:
                flags, at = flags | _QUANTITY, _put(out, at, np.float32(quantity).view(np.uint32), 4)
            if row["order"] or row["subscription"]:
                flags, at = flags | _LINKED, _put(out, _put(out, at, row["kind"], 1), row["scope"], 1)
                at = _put(out, _put(out, at, row["order"], 8), row["subscription"], 4)
                at = _put(out, at, np.uint16(row["period"]), 2)
            out[start] = flags
        out_bounds[c + 1] = at


@compiled
def _unpack_rows(data: Bytes, starts: Ints, lengths: Ints, rows: Structs, row_bounds: Ints) -> None:
    count = 0
    for c in range(len(starts)):
        at, end = starts[c], starts[c] + lengths[c]
        while at < end:
            row, flags = rows[count], data[at]
            row["kind"], row["ignored"] = flags & _KIND, flags & _IGNORED != 0
            row["time"], row["id"] = _get(data, at + 1, 6), _get(data, at + 7, 8)
            row["name"], row["amount"], row["quantity"] = _ORDER_NAME, 0, 0
            row["order"], row["subscription"], row["period"], row["scope"] = 0, 0, 0, 0
            at, count = at + _SHORTEST_ROW, count + 1
            if flags & _NAME:
                row["name"], at = _get(data, at, 4), at + 4
            if flags & _AMOUNT:
                row["amount"], at = np.uint32(_get(data, at, 4)).view(np.float32), at + 4
            if flags & _SMALL_QUANTITY:
                row["quantity"], at = data[at], at + 1
            elif flags & _QUANTITY:
                row["quantity"], at = np.uint32(_get(data, at, 4)).view(np.float32), at + 4
            if flags & _KIND == _LINKED:
                row["kind"], row["scope"], row["order"] = data[at], data[at + 1], _get(data, at + 2, 8)
                row["subscription"], row["period"] = _get(data, at + 10, 4), np.int16(_get(data, at + 14, 2))
                at += 16
        row_bounds[c + 1] = count


@compiled
def _put(out: Bytes, at: int, value: Any, size: int) -> int:
    for i in range(size):
        out[np.uint64(at + i)] = np.uint64(value) >> np.uint64(8 * i)
    return at + size


@compiled
def _get(data: Bytes, at: int, size: int) -> Any:
    value = np.uint64(0)
    for i in range(size):
        value |= np.uint64(data[np.uint64(at + i)]) << np.uint64(8 * i)
    return value

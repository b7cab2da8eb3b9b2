"""The commonest form of event, read by the column at a third of the cost.

Whatever is not plainly right is handed back for `LogBuilder`, which alone defines the rules.
"""

from collections.abc import Sequence
from datetime import datetime
from itertools import compress
from operator import attrgetter
from typing import Annotated

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from churn_core.events.log import EventLog
from churn_core.events.message import EARLIEST, FUTURE_TOLERANCE, MAX_MESSAGE_BYTES, MAX_NUMBER, MAX_TEXT_CHARS
from churn_core.events.rows import ROW, TRAIT, classify, type_code

_Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_CHARS)]
_Number = Annotated[float, msgspec.Meta(ge=0, le=MAX_NUMBER)]


class _Plain(msgspec.Struct, gc=False):
    customer_id: _Text
    timestamp: Annotated[datetime, msgspec.Meta(tz=True)]
    event_id: _Text
    type: _Text = ""
    amount: _Number = 0.0
    quantity: _Number = 0.0
    traits: None = None


_decode = msgspec.json.Decoder(_Plain).decode
_NOT_PLAIN = _Plain("", datetime.fromisoformat("1970-01-01T00:00Z"), "")


def _try(payload: bytes | None) -> _Plain:
    try:
        return _decode(payload) if payload and len(payload) <= MAX_MESSAGE_BYTES else _NOT_PLAIN
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return _NOT_PLAIN


def read_plain(payloads: Sequence[bytes | None], default_type: str, now: int) -> tuple[EventLog, list[int]]:
    """The plain events, and the positions of the others."""
    events, count = list(map(_try, payloads)), len(payloads)
    customers = [event.customer_id.strip() for event in events]
    ids = [event.event_id.strip().encode() for event in events]
    types = [event.type for event in events]
    classes = {text: classify(text.strip() or default_type) for text in set(types)}
    number_of = {text: number for number, text in enumerate(classes)}
    type_numbers = np.fromiter(map(number_of.__getitem__, types), np.int64, count)

    rows = np.zeros(count, ROW)
    rows["time"] = np.rint(np.array([event.timestamp.timestamp() for event in events]) * 1000)
    rows["id"] = np.fromiter(map(xxh3_64_intdigest, ids), np.uint64, count)
    rows["kind"] = np.array([kind for kind, _ in classes.values()], np.uint8)[type_numbers]
    rows["name"] = np.array([type_code(name) for _, name in classes.values()], np.uint32)[type_numbers]
    for field in ("amount", "quantity"):
        rows[field] = np.abs(np.fromiter(map(attrgetter(field), events), np.float32, count))

    plain = (rows["time"] >= EARLIEST) & (rows["time"] <= now + FUTURE_TOLERANCE) & (rows["kind"] != TRAIT)
    plain &= np.fromiter(map(bool, customers), np.bool_, count) & np.fromiter(map(bool, ids), np.bool_, count)
    # Each row is its own customer here. `EventLog.join` gathers them.
    named = list(compress(customers, plain.tolist()))
    names = {type_code(name): name for kind, name in classes.values() if kind != TRAIT}
    return EventLog(named, np.arange(len(named)), rows.compress(plain), names), np.flatnonzero(~plain).tolist()

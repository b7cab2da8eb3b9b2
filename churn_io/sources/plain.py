"""The commonest form of event, read by the column at a fraction of the cost.

Whatever is not plainly right is handed back for `LogBuilder`, which alone defines the rules.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import compress, count
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from churn_core.arrays import Mask, Structs
from churn_core.events.ids import BLANKS, NOBODY
from churn_core.events.log import EventLog
from churn_core.events.message import (
    EARLIEST,
    FUTURE_TOLERANCE,
    MAX_MESSAGE_BYTES,
    MAX_NUMBER,
    MAX_TEXT_CHARS,
    from_epoch,
)
from churn_core.events.normaliser import NOTE_TYPES
from churn_core.events.rows import ORDER, ROW, TRAIT, classify, type_code
from churn_core.events.vocabulary import meaning_of
from churn_core.times import FOREVER

_Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT_CHARS)]
_Number = Annotated[float, msgspec.Meta(ge=0, le=MAX_NUMBER)]
_FIELDS: dict[str, tuple[Any, ...]] = {
    "customer_id": (_Text | int,),
    "timestamp": (Annotated[datetime, msgspec.Meta(tz=True)] | Annotated[int, msgspec.Meta(ge=0, le=FOREVER)],),
    "event_id": (_Text | int,),
    "type": (_Text, ""),
    "amount": (_Number, 0.0),
    "quantity": (_Number, 0.0),
    "currency": (_Text | None, None),
    "status": (_Text | None, None),
    "order_id": (_Text | int | None, None),
    **dict.fromkeys(("traits", "subscription_id", "period", "cancelled_at"), (None, None)),
    **dict.fromkeys(("paid", "livemode"), (bool, True)),
    **dict.fromkeys(("is_test", "test"), (bool, False)),
}
"""Each field's type, and its default if it may be missing."""
_EXTRAS = ("currency", "status", "order_id", "paid", "livemode", "is_test", "test")
_NOT_PLAIN = {"customer_id": "", "timestamp": "1970-01-01T00:00:00Z", "event_id": ""}
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_UNUSUAL_STEP = re.compile(r'^\d+$|["\\\x00-\x1f]')
"""A place in a list, or a key that msgspec does not take as a field's name."""


class _Shape:
    """A decoder for JSON that has our fields at these paths."""

    def __init__(self, paths: Mapping[str, list[str]], fields: Mapping[str, tuple[Any, ...]]) -> None:
        self._fields = fields
        self._names: dict[str, list[str]] = {field: [] for field in paths}
        kind, self.blank = self._struct(paths)
        self._decode = msgspec.json.Decoder(kind).decode
        self.extras = attrgetter(*(".".join(self._names[field]) for field in _EXTRAS))

    def _struct(self, paths: Mapping[str, list[str]]) -> tuple[Any, Any]:
        """A type, and the value that stands for a message which is not of it."""
        fields: list[Any] = []
        blank, rename = {}, {}
        for number, key in enumerate(dict.fromkeys(path[0] for path in paths.values())):
            name, under = f"field{number}", {field: path[1:] for field, path in paths.items() if path[0] == key}
            for field in under:
                self._names[field].append(name)
            if all(under.values()):
                kind, blank[name] = self._struct(under)
                default = [] if under.keys() & _NOT_PLAIN.keys() else [blank[name]]
            else:
                (field,) = under
                kind, *default = self._fields[field]
                blank[name] = default[0] if default else msgspec.convert(_NOT_PLAIN[field], kind)
            fields.append((name, kind, *default))
            rename[name] = key
        struct = msgspec.defstruct("Plain", fields, rename=rename, kw_only=True, frozen=True, gc=False)
        return struct, struct(**blank)

    def decode_all(self, payloads: Sequence[Any]) -> list[Any] | None:
        """None if any is not of this shape."""
        with suppress(*_UNREADABLE, TypeError):
            if max(map(len, payloads), default=0) <= MAX_MESSAGE_BYTES:
                return list(map(self._decode, payloads))
        return None

    def decode(self, payloads: Sequence[Any]) -> list[Any]:
        return self.decode_all(payloads) or list(map(self._try, payloads))

    def _try(self, payload: bytes | None) -> Any:
        try:
            return self._decode(payload) if payload and len(payload) <= MAX_MESSAGE_BYTES else self.blank
        except _UNREADABLE:
            return self.blank

    def column(self, field: str, events: list[Any]) -> list[Any]:
        return list(map(attrgetter(".".join(self._names[field])), events))


class PlainReader:
    def __init__(self, mapping: Mapping[str, str]) -> None:
        self._mapping = mapping
        self._types = {name.removeprefix("type:"): ours for name, ours in mapping.items() if name.startswith("type:")}
        paths = {field: mapping.get(field, field).split(".") for field in _FIELDS}
        overlapping = any(a != b and paths[b][: len(path)] == path for a, path in paths.items() for b in paths)
        unusual = any(_UNUSUAL_STEP.search(step) for path in paths.values() for step in path)
        # Here a missing type cannot be told from an empty one, and a new name is not checked.
        odd_types = "" in self._types or any(len(name) > MAX_TEXT_CHARS for name in self._types.values())
        bare = _FIELDS | dict.fromkeys(_EXTRAS, (None, None))
        self._shapes = None if overlapping or unusual or odd_types else (_Shape(paths, bare), _Shape(paths, _FIELDS))

    def read(
        self, payloads: Sequence[bytes | None], of_orders: Mask, now: int, currency: str | None = None
    ) -> tuple[EventLog, list[int]]:
        """The plain events, and the positions of the others. An event with no type is an order where `of_orders`."""
        if self._shapes is None:
            return EventLog.empty(), list(range(len(payloads)))
        # Most batches have none of the extras, which decoding them with none allowed shows at no cost.
        (shape, with_extras), size = self._shapes, len(payloads)
        if (events := shape.decode_all(payloads)) is None:
            shape, events = with_extras, with_extras.decode(payloads)
        customers, ids = (_as_text(shape.column(field, events)) for field in ("customer_id", "event_id"))
        types, type_numbers = _numbered(shape.column("type", events))
        texts = [self._types.get(text, text).strip() for text in types]
        classes = [classify(text or default) for text in texts for default in ("interaction", "order")]
        dropped = [
            self._types.get(old) == "" or text.lower() in NOTE_TYPES for old, text in zip(types, texts, strict=True)
        ]
        class_numbers = 2 * type_numbers + of_orders

        rows = np.zeros(size, ROW)
        rows["time"] = _as_times(shape.column("timestamp", events))
        rows["id"] = np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64, size)
        rows["kind"] = np.array([kind for kind, _ in classes], np.uint8)[class_numbers]
        rows["name"] = np.array([type_code(name) for _, name in classes], np.uint32)[class_numbers]
        for field in ("amount", "quantity"):
            rows[field] = np.abs(np.fromiter(shape.column(field, events), np.float32, size))

        plain = (rows["time"] >= EARLIEST) & (rows["time"] <= now + FUTURE_TOLERANCE) & (rows["kind"] != TRAIT)
        plain &= ~np.array(dropped, np.bool_)[type_numbers]
        if shape is with_extras and set(map(shape.extras, events)) != {shape.extras(shape.blank)}:
            plain &= self._with_extras(rows, events, ids, shape, currency)
        for column in (customers, ids):
            if not all(column) or max(map(len, column), default=0) > MAX_TEXT_CHARS:
                plain &= np.array([0 < len(text) <= MAX_TEXT_CHARS for text in column], np.bool_)
        if nobody := NOBODY.intersection(map(str.lower, customers)):
            plain &= np.array([customer.lower() not in nobody for customer in customers], np.bool_)
        if not plain.all():
            customers, rows = list(compress(customers, plain.tolist())), rows.compress(plain)
        used = (classes[number] for number in np.flatnonzero(np.bincount(class_numbers[plain])))
        names = {type_code(name): name for _, name in used}
        return EventLog(*_numbered(customers), rows, names), np.flatnonzero(~plain).tolist()

    def _with_extras(
        self, rows: Structs, events: list[Any], ids: list[str], shape: _Shape, currency: str | None
    ) -> Mask:
        """Which are plain even so: paid, in the shop's currency, and not tests. Their order ids go into their rows."""
        plain = np.zeros(len(rows), np.bool_)
        for index, (kind, (code, status, order_id, *flags)) in enumerate(
            zip(rows["kind"].tolist(), map(shape.extras, events), strict=True)
        ):
            paid = status is None or (meaning_of(status) == "paid" and f"status:{status}" not in self._mapping)
            plain[index] = paid and flags == [True, True, False, False] and (code is None or code.upper() == currency)
            if order_id is not None and (text := str(order_id).strip()) and (kind != ORDER or text != ids[index]):
                plain[index] &= (
                    kind == ORDER and status is None and len(text) <= MAX_TEXT_CHARS and text.lower() not in BLANKS
                )
                rows["order"][index] = xxh3_64_intdigest(text.encode())
        return plain


def _as_times(values: list[Any]) -> Any:
    try:
        return np.rint(np.fromiter(map(datetime.timestamp, values), np.float64, len(values)) * 1000)
    except TypeError:
        return [from_epoch(each) if isinstance(each, int) else round(each.timestamp() * 1000) for each in values]


def _as_text(values: list[Any]) -> list[str]:
    try:
        return list(map(str.strip, values))
    except TypeError:
        return [str(value).strip() for value in values]


def _numbered(texts: list[str]) -> tuple[list[str], Any]:
    """The distinct texts, and each one's place among them."""
    places = dict(zip(dict.fromkeys(texts), count()))
    return list(places), np.fromiter(map(places.__getitem__, texts), np.int64, len(texts))

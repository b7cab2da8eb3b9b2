"""Many events, held as columns."""

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo
from typing import Any

import numpy as np

from churn_core.arrays import Ints, Mask, Structs
from churn_core.errors import BadEvent
from churn_core.events import rows as packed
from churn_core.events.message import Message, read_number, read_text, read_time
from churn_core.events.rows import CONTACT, INTERACTION, MAX_TRAITS, ORDER, ROW, TRAIT, pack_row, row_id


@dataclass(frozen=True)
class EventLog:
    """Events in no particular order. Row `i` belongs to `customers[owners[i]]`."""

    customers: list[str]
    owners: Ints
    rows: Structs
    names: dict[int, str] = field(default_factory=dict)
    """What each type code and trait code stands for."""
    values: dict[tuple[int, int], str] = field(default_factory=dict)
    """What each (trait code, value code) stands for."""

    @staticmethod
    def empty() -> "EventLog":
        return EventLog([], np.zeros(0, np.int64), np.zeros(0, ROW))

    def __len__(self) -> int:
        return len(self.rows)

    def customers_with(self, *kinds: int) -> int:
        return len(np.unique(self.owners[np.isin(self.rows["kind"], kinds)]))

    def where(self, keep: Mask) -> "EventLog":
        """Some of the rows, with customers numbered as before."""
        return replace(self, owners=self.owners[keep], rows=self.rows.compress(keep))

    def before(self, at: int) -> "EventLog":
        return self.where(self.rows["time"] < at)

    def of(self, chosen: Ints) -> "EventLog":
        """The events of some customers, who are numbered afresh in the order given."""
        position = np.full(len(self.customers), -1)
        position[chosen] = np.arange(len(chosen))
        owners = position[self.owners]
        keep = owners >= 0
        customers = [self.customers[index] for index in chosen.tolist()]
        return replace(self, customers=customers, owners=owners[keep], rows=self.rows.compress(keep))

    def in_chunks(self, size: int) -> Iterator["EventLog"]:
        """Whole customers, this many at a time, in their order."""
        order = np.argsort(self.owners, kind="stable")
        owners = self.owners[order]
        for first in range(0, len(self.customers), size):
            start, end = np.searchsorted(owners, [first, first + size])
            rows = self.rows.take(order[start:end])
            yield replace(
                self, customers=self.customers[first : first + size], owners=owners[start:end] - first, rows=rows
            )

    @staticmethod
    def join(logs: Iterable["EventLog"]) -> "EventLog":
        index: dict[str, int] = {}
        owners, rows = [np.zeros(0, np.int64)], [np.zeros(0, ROW)]
        names, values = {}, {}
        for log in logs:
            renumbered = [index.setdefault(customer, len(index)) for customer in log.customers]
            owners.append(np.array(renumbered, np.int64)[log.owners])
            rows.append(log.rows)
            names.update(log.names)
            values.update(log.values)
        return EventLog(list(index), np.concatenate(owners), np.concatenate(rows), names, values)


class LogBuilder:
    """Checks messages and packs them. Files and topics both come through here, so they read alike."""

    def __init__(self, now: int, zone: tzinfo = UTC) -> None:
        self._now = now
        self._zone = zone
        self._customers: dict[str, int] = {}
        self._owners = array("q")
        self._rows = bytearray()
        self._types: dict[str, tuple[int, int, str]] = {}
        self._names: dict[int, str] = {}
        self._values: dict[tuple[int, int], str] = {}

    def add(self, message: Message, default_type: str = "order") -> tuple[int, int]:
        """Add one event and give its time and kind, or raise and add nothing."""
        customer = read_text(message.customer_id, "customer_id")
        if not customer:
            raise BadEvent("missing_id", "customer_id is missing")
        at = read_time(message.timestamp, self._zone, self._now)
        event_id = read_text(message.event_id, "event_id")
        amount = read_number(message.amount, "amount")
        quantity = abs(read_number(message.quantity, "quantity"))
        kind, code, name = self._classify(message.type, default_type)
        if kind == ORDER and amount < 0:
            kind, code, name = self._classify("refund", default_type)
        if kind == TRAIT:
            rows, names, values = _trait_rows(at, event_id, message.traits)
            self._names |= names
            self._values |= values
        else:
            amount = abs(amount)
            # Stored ids depend on this hash, and in it a contact has always been an interaction.
            hashed_kind = INTERACTION if kind == CONTACT else kind
            content = b"" if event_id else pack_row(at, 0, code, amount, quantity, hashed_kind)
            rows = [pack_row(at, row_id(event_id, content), code, amount, quantity, kind)]
        self._names[code] = name
        for row in rows:
            self._owners.append(self._customers.setdefault(customer, len(self._customers)))
            self._rows += row
        return at, kind

    def build(self) -> EventLog:
        owners, rows = np.frombuffer(self._owners, np.int64), np.frombuffer(self._rows, ROW)
        return EventLog(list(self._customers), owners, rows, self._names, self._values)

    def _classify(self, event_type: str | None, default_type: str) -> tuple[int, int, str]:
        """A type's kind, code and canonical name."""
        if (known := self._types.get(event_type or default_type)) is None:
            text = read_text(event_type or default_type, "type")
            kind, name = packed.classify(text or default_type)
            known = kind, packed.type_code(name), name
            if text:
                self._types[event_type or default_type] = known
        return known


def _trait_rows(
    at: int, event_id: str, traits: dict[str, Any] | None
) -> tuple[list[bytes], dict[int, str], dict[tuple[int, int], str]]:
    """A profile's rows, and the names and values that their codes stand for."""
    if traits is None:
        raise BadEvent("bad_field", "a profile event needs a traits object")
    if len(traits) > MAX_TRAITS:
        raise BadEvent("oversized", f"a profile event has at most {MAX_TRAITS} traits")
    rows, names, values = [], {}, {}
    for trait, value in traits.items():
        if isinstance(value, dict | list):
            continue
        name = packed.trait_code(trait)
        number, code, text = packed.read_trait(trait, value)
        names[name] = read_text(trait, "a trait's name")
        values[name, abs(code)] = text
        identity = row_id(event_id, pack_row(at, 0, name, number, code, TRAIT), salt=name)
        rows.append(pack_row(at, identity, name, number, code, TRAIT))
    return rows, names, values

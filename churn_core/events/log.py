"""Many events, held as columns."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from churn_core.arrays import Ints, Mask, Structs
from churn_core.errors import BadEvent, LeftOut
from churn_core.events import rows as packed
from churn_core.events.ids import holdout_fractions, usual_spelling
from churn_core.events.message import Message, read_text
from churn_core.events.money import Currencies
from churn_core.events.normaliser import ONLY_NOTES, Event, Normaliser
from churn_core.events.notes import Note, Notes
from churn_core.events.periods import format_period
from churn_core.events.rows import (
    CONTACT,
    INTERACTION,
    JOINING,
    MAX_TRAITS,
    ORDER,
    ROW,
    TRAIT,
    UNNAMED_SUBSCRIPTION,
    pack_content,
    pack_row,
    row_id,
)
from churn_core.times import FOREVER

PERIOD_TRAIT = "billing period"


class HoldoutAssignment(NamedTuple):
    """The number in [0, 1) that decides a person's side of the hold-out, and when the id that gave it first joined."""

    joined_at: int
    fraction: float


NO_ASSIGNMENT = HoldoutAssignment(FOREVER, 0.0)


@dataclass(frozen=True)
class EventLog:
    """Events in no particular order. Row `i` belongs to `customers[indices[i]]`."""

    customers: list[str]
    indices: Ints
    rows: Structs
    names: dict[int, str] = field(default_factory=dict)
    """What each type code and trait code stands for."""
    values: dict[tuple[int, int], str] = field(default_factory=dict)
    """What each (trait code, value code) stands for."""
    notes: list[Note] = field(default_factory=list)
    assignments: dict[str, HoldoutAssignment] = field(default_factory=dict)
    """For each customer with rows that came under other ids, the assignment of whichever of those joined first."""

    @staticmethod
    def empty() -> "EventLog":
        return EventLog([], np.zeros(0, np.int64), np.zeros(0, ROW))

    def __len__(self) -> int:
        return len(self.rows)

    def customers_with(self, *kinds: int) -> int:
        return len(np.unique(self.indices[np.isin(self.rows["kind"], kinds)]))

    def joined_at(self, count: int) -> Ints:
        """When each of `count` customers first ordered or signed up. FOREVER for one who has not."""
        times = np.full(count, FOREVER)
        joining = np.isin(self.rows["kind"], JOINING)
        np.minimum.at(times, self.indices[joining], self.rows["time"][joining])
        return times

    def where(self, keep: Mask) -> "EventLog":
        """Some of the rows, with customers numbered as before."""
        return replace(self, indices=self.indices[keep], rows=self.rows.compress(keep))

    def before(self, at: int) -> "EventLog":
        return replace(self.where(self.rows["time"] < at), notes=[note for note in self.notes if note.time < at])

    def including(self, customers: Iterable[str]) -> "EventLog":
        """The log with these customers too. Those whom it lacked are numbered last, and have no rows."""
        return replace(self, customers=list(dict.fromkeys([*self.customers, *customers])))

    def renamed(self, new_ids: Mapping[str, str]) -> "EventLog":
        """The log with some ids replaced. Customers who then have the same id become one."""
        if not new_ids:
            return self
        index: dict[str, int] = {}
        places = np.array([index.setdefault(new_ids.get(old, old), len(index)) for old in self.customers], np.int64)
        assignments = {
            customer: assignment for customer, assignment in self.assignments.items() if customer not in new_ids
        }
        for old, joined_at in zip(self.customers, self.joined_at(len(self.customers)).tolist(), strict=True):
            if old in new_ids:
                assignment = self.assignments.get(old, NO_ASSIGNMENT)
                if joined_at < assignment.joined_at:
                    assignment = HoldoutAssignment(joined_at, holdout_fractions([usual_spelling(old)])[0])
                assignments[new_ids[old]] = min(assignment, assignments.get(new_ids[old], NO_ASSIGNMENT))
        return replace(self, customers=list(index), indices=places[self.indices], assignments=assignments)

    def of(self, chosen: Ints) -> "EventLog":
        """The rows of some customers, who are numbered afresh in the order given."""
        position = np.full(len(self.customers), -1)
        position[chosen] = np.arange(len(chosen))
        indices = position[self.indices]
        keep = indices >= 0
        customers = [self.customers[index] for index in chosen.tolist()]
        return replace(self, customers=customers, indices=indices[keep], rows=self.rows.compress(keep), notes=[])

    def in_chunks(self, size: int) -> Iterator["EventLog"]:
        """Logs of `size` customers each, in the customers' order, with all their rows."""
        order = np.argsort(self.indices, kind="stable")
        indices = self.indices[order]
        for first in range(0, len(self.customers), size):
            start, end = np.searchsorted(indices, [first, first + size])
            rows = self.rows.take(order[start:end])
            yield replace(
                self,
                customers=self.customers[first : first + size],
                indices=indices[start:end] - first,
                rows=rows,
                notes=[],
            )

    @staticmethod
    def join(logs: Iterable["EventLog"]) -> "EventLog":
        index: dict[str, int] = {}
        indices = [np.zeros(0, np.int64)]
        rows = [np.zeros(0, ROW)]
        names = {}
        values = {}
        notes = []
        assignments: dict[str, HoldoutAssignment] = {}
        for log in logs:
            renumbered = [index.setdefault(customer, len(index)) for customer in log.customers]
            indices.append(np.array(renumbered, np.int64)[log.indices])
            rows.append(log.rows)
            names.update(log.names)
            values.update(log.values)
            notes += log.notes
            assignments |= {
                customer: min(assignment, assignments.get(customer, assignment))
                for customer, assignment in log.assignments.items()
            }
        return EventLog(list(index), np.concatenate(indices), np.concatenate(rows), names, values, notes, assignments)


class LogBuilder:
    """Packs messages into a log. Files and topics both come through here, so they read alike."""

    def __init__(self, now: int, zone: tzinfo = UTC, currencies: Currencies | None = None) -> None:
        self.normaliser = Normaliser(now, zone, currencies)
        self._customers: dict[str, int] = defaultdict(count().__next__)
        """Looking up a new customer gives them the next number."""
        self._indices = array("q")
        self._rows = bytearray()
        self._names: dict[int, str] = {}
        self._values: dict[tuple[int, int], str] = {}
        self._notes = Notes()

    def add(self, message: Message, default_type: str = "order") -> list[Event]:
        """Add a message's events and give them, or raise BadEvent or LeftOut and add nothing."""
        events = self.normaliser.read(message, default_type)
        event = events[0]
        if len(events) > 1 or event.traits is not None or event.notes or event.period or event.kind == ONLY_NOTES:
            return self.add_events(events)
        self._rows += _row_of(event, code := packed.type_code(event.type))
        self._indices.append(self._customers[event.customer_id])
        self._names[code] = event.type
        return events

    def add_simple(self, events: list[Event]) -> None:
        """Adds many checked events at once. Each must be one row, with no traits, notes or billing period."""
        codes = {name: packed.type_code(name) for name in {event.type for event in events}}
        self._rows += b"".join([_row_of(event, codes[event.type]) for event in events])
        self._names |= {code: name for name, code in codes.items()}
        self._indices.extend(map(self._customers.__getitem__, [event.customer_id for event in events]))

    def add_all(self, messages: Iterable[Message], default_type: str = "order") -> list[Event]:
        """Adds the messages of one record, but for those that are left out. If any is bad, it raises and adds none."""
        events: list[Event] = []
        for message in messages:
            with suppress(LeftOut):
                events += self.normaliser.read(message, default_type)
        return self.add_events(events)

    def add_events(self, events: list[Event]) -> list[Event]:
        for event, (rows, names, values) in [(event, _packed(event)) for event in events]:
            index = self._customers[event.customer_id]
            for row in rows:
                self._indices.append(index)
                self._rows += row
            self._names |= names
            self._values |= values
            if event.notes:
                self._notes.add(event.notes)
        return events

    def build(self) -> EventLog:
        """The log has the ids as the source spelt them. `identity.merged` gives each person one id."""
        indices = np.frombuffer(self._indices, np.int64)
        rows = np.frombuffer(self._rows, ROW)
        return EventLog(list(self._customers), indices, rows, self._names, self._values, self._notes.all())


_Packed = tuple[list[bytes], dict[int, str], dict[tuple[int, int], str]]
"""Some rows, and the names and values that their codes stand for."""


def _packed(event: Event) -> _Packed:
    if event.kind == ONLY_NOTES:
        return [], {}, {}
    at = event.time
    code = packed.type_code(event.type)
    if event.traits is not None:
        rows, names, values = _trait_rows(at, event.event_id, event.traits)
        return rows, names | {code: event.type}, values
    # The billing period is also stored as a trait, so that a model can learn that a yearly payer's silence is usual.
    rows, names, values = (
        _trait_rows(at, "", {PERIOD_TRAIT: format_period(event.period)}) if event.period else ([], {}, {})
    )
    return [*rows, _row_of(event, code)], names | {code: event.type}, values


def row_id_of(event: Event) -> int:
    """The id under which an event is stored, unless it is a profile."""
    return int.from_bytes(_row_of(event, packed.type_code(event.type))[8:16], "little")


def _row_of(event: Event, code: int) -> bytes:
    kind = event.kind
    order = row_id(event.order_id) if event.order_id else 0
    named_subscription = packed.subscription_code(event.subscription_id) if event.subscription_id else 0
    if event.event_id:
        identity = order if event.event_id == event.order_id else row_id(event.event_id)
    else:
        # Stored ids depend on this hash, and the first stored format hashed a contact as an interaction.
        hashed_kind = INTERACTION if kind == CONTACT else kind
        content = pack_content(event.time, code, event.amount, event.quantity, hashed_kind)
        identity = row_id("", content, order ^ named_subscription)
    if kind == ORDER and order == identity:
        order = 0
    subscription = named_subscription or (UNNAMED_SUBSCRIPTION if event.period or event.type in packed.CHANGES else 0)
    return pack_row(
        event.time, identity, code, event.amount, event.quantity, kind, order, subscription, event.period, event.scope,
        event.version, event.refunded, packed.subscription_code(event.payment_id) if event.payment_id else 0,
    )  # fmt: skip


def _trait_rows(at: int, event_id: str, traits: dict[str, Any]) -> _Packed:
    if len(traits) > MAX_TRAITS:
        raise BadEvent("oversized", f"a profile event has at most {MAX_TRAITS} traits")
    rows = []
    names = {}
    values = {}
    for trait, value in traits.items():
        if isinstance(value, dict | list):
            continue
        name = packed.trait_code(trait)
        number, code, text = packed.read_trait(trait, value)
        names[name] = read_text(trait, "a trait's name")
        values[name, abs(code)] = text
        identity = row_id(event_id, pack_content(at, name, number, code, TRAIT), salt=name)
        rows.append(pack_row(at, identity, name, number, code, TRAIT, *[0] * 7))
    return rows, names, values

"""The events that some files are read as, as a table that reads back as the same events."""

import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TextIO

import msgspec
import numpy as np

from churn_core.events.identity import Identities, merged
from churn_core.events.log import EventLog
from churn_core.events.normaliser import ONLY_NOTES, Event
from churn_core.events.notes import ACTIONS, LINKS
from churn_core.events.rows import AS_GIVEN, IF_PAID, ORDER, TRAIT
from churn_core.events.window import Windows
from churn_core.progress import Progress, unwatched
from churn_core.times import SECOND, format_iso
from churn_io.settings import Settings
from churn_io.sources.files.reading import read_unmerged
from churn_io.sources.files.sheets import Source
from churnwatch.score_table import as_cell

COLUMNS = ("event_id", "customer_id", "timestamp", "type", "amount", "quantity")
_WHERE_USED = (
    *("milliseconds", "currency", "order_id", "subscription_id", "period", "traits", "details"),
    *("previous_id", "email", "campaign", "note", "until"),
)


def counted_events(
    sources: Sequence[Source],
    settings: Settings,
    progress: Progress = unwatched,
    say: Callable[[str], None] | None = None,
) -> list[Event]:
    """In time order, with no repeats, each person under one id, and each refund with its customer and amount."""
    events: list[Event] = []
    log = read_unmerged(sources, settings, progress, events.append, say)[0]
    identities, with_rows = Identities.of(log.notes), [e for e in events if e.kind not in (ONLY_NOTES, TRAIT)]
    counted, unplaced = _settled(log, with_rows, identities)
    if say:
        kept = {id(event) for event in counted}
        dropped = sum(id(event) not in kept and event.scope != IF_PAID for event in with_rows) - unplaced
        counts = {"repeats, or events that a cancellation undoes": dropped, "refunds whose order is unknown": unplaced}
        left_out = "".join(f" Left out {count:,} {what}." for what, count in counts.items() if count)
        say(f"{len(counted):,} events count.{left_out}")
    profiles = {}
    for event in events:
        if event.kind == TRAIT:
            event.customer_id = identities.id_in_use(event.customer_id)
            profiles[event.customer_id, event.event_id or event.time, repr(event.traits)] = event
    everything = [*counted, *profiles.values(), *_notes(log, identities)]
    return sorted(everything, key=lambda event: (event.time, event.customer_id, event.kind, event.type, event.event_id))


def _settled(log: EventLog, events: list[Event], identities: Identities) -> tuple[list[Event], int]:
    """Those that the windows' rules keep, and how many refunds found no order. `events` are the log's, in its order."""
    log = log.where(log.rows["kind"] != TRAIT)
    # Of two copies at one instant, a window keeps the greater.
    order = np.lexsort((-log.rows["quantity"], -log.rows["amount"]))
    rows = log.rows.take(order)
    # A row holds its ids as hashes, and no rule reads its quantity. So that carries the number of its event.
    rows["quantity"] = order.astype(np.uint32).view(np.float32)
    placed = merged(replace(log, owners=log.owners[order], rows=rows), identities)
    windows, counted = Windows.unbounded(placed), []
    numbers = windows.rows["quantity"].copy().view(np.uint32).tolist()
    for number, owner, amount in zip(numbers, windows.owners.tolist(), windows.rows["amount"], strict=True):
        event = events[number]
        event.customer_id = placed.customers[owner]
        if event.scope != AS_GIVEN:
            event.amount, event.scope = round(float(amount), 2), AS_GIVEN
        counted.append(event)
    return counted, len(log) - len(placed)


def _notes(log: EventLog, identities: Identities) -> Iterator[Event]:
    details: dict[tuple[str, int], Event] = {}
    for note in sorted(log.notes):
        customer = identities.id_in_use(note.customer)
        if note.kind in LINKS:
            yield Event(note.customer, note.time, ONLY_NOTES, "alias", notes=(note,))
        elif note.kind == "detail":
            details.setdefault((customer, note.time), Event(customer, note.time, ONLY_NOTES, "details")).notes += (
                note,
            )
        elif note.kind in ACTIONS and note.kind != "contacted":
            yield Event(customer, note.time, ONLY_NOTES, f"churnwatch.{note.kind}", notes=(note,))
    yield from details.values()


def fields_of(event: Event) -> dict[str, Any]:
    """By column. The time is to the second, and a customer's details are a profile with no traits."""
    fields: dict[str, Any] = msgspec.to_builtins(event.as_message())
    if milliseconds := event.time % SECOND:
        fields |= {"timestamp": format_iso(event.time - milliseconds), "milliseconds": milliseconds}
    if event.kind == ORDER and event.order_id == event.event_id:
        fields.pop("order_id", None)
    return fields | {"type": "profile"} if "details" in fields else fields


def columns_for(used: set[str]) -> list[str]:
    return [*COLUMNS, *(name for name in _WHERE_USED if name in used)]


def write_events(events: Sequence[Event], out: TextIO) -> None:
    used = {name for event in events for name in fields_of(event)}
    columns = columns_for(used)
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(_cell, map(fields.get, columns)) for fields in map(fields_of, events))


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return np.format_float_positional(value, 15, fractional=False, trim="-")
    if isinstance(value, dict):
        return msgspec.json.encode(value).decode()
    return as_cell(value)

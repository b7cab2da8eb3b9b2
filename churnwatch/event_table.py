"""The events that some files are read as, as a table that reads back as the same events."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from operator import attrgetter
from typing import Any, TextIO

import msgspec
import numpy as np

from churn_core.events.identity import Identities, merged
from churn_core.events.log import EventLog
from churn_core.events.normaliser import ONLY_NOTES, Event
from churn_core.events.notes import ACTIONS, LINKS
from churn_core.events.periods import format_period
from churn_core.events.rows import AS_GIVEN, IF_PAID, ORDER, TRAIT
from churn_core.events.window import Windows
from churn_core.progress import Progress, unwatched
from churn_core.times import SECOND, format_times
from churn_io.settings import Settings
from churn_io.sources.files.reading import read_unmerged
from churn_io.sources.files.sheets import Source
from churnwatch.score_table import as_text

COLUMNS = ("event_id", "customer_id", "timestamp", "type", "amount", "quantity")
"""These columns are always there. Any other is there only if some event has a value for it."""
_OF_NOTES = ("details", "previous_id", "email", "campaign", "note", "until")
_ROWS_AT_ONCE = 20_000


def counted_events(
    sources: Sequence[Source],
    settings: Settings,
    progress: Progress = unwatched,
    say: Callable[[str], None] | None = None,
) -> list[Event]:
    """In time order, with no repeats, each person under one id, and each refund with its customer and amount."""
    with_rows: list[Event] = []
    profiles: list[Event] = []

    def collect(event: Event) -> None:
        if event.kind != ONLY_NOTES:
            (profiles if event.kind == TRAIT else with_rows).append(event)

    log = read_unmerged(sources, settings, progress, collect, say)[0]
    identities = Identities.of(log.notes)
    counted = _settled(log, with_rows, identities, say)
    distinct_profiles = {}
    for event in profiles:
        event.customer_id = identities.id_in_use(event.customer_id)
        distinct_profiles[event.customer_id, event.event_id or event.time, repr(event.traits)] = event
    return _in_order([*counted, *distinct_profiles.values(), *_notes(log, identities)])


def _settled(
    log: EventLog, events: list[Event], identities: Identities, say: Callable[[str], None] | None
) -> list[Event]:
    """The events that count by the rules of a window. `events` has one for each of the log's rows that is no trait."""
    places = np.flatnonzero(log.rows["kind"] != TRAIT)
    scopes = log.rows["scope"][places]
    owners = log.owners[places]
    # Of two copies of an event at one instant, a window keeps the first. The greater must be the one that stays.
    order = np.lexsort((-log.rows["quantity"][places], -log.rows["amount"][places]))
    rows = log.rows.take(places[order])
    # A row holds only hashes of its ids, so it must carry its event's number. No rule reads the quantity's field.
    rows["quantity"] = order.astype(np.uint32).view(np.float32)
    placed = merged(replace(log, owners=owners[order], rows=rows), identities)
    windows = Windows.unbounded(placed)
    numbers = windows.rows["quantity"].copy().view(np.uint32)
    counted = [events[number] for number in numbers.tolist()]

    place_of = {customer: place for place, customer in enumerate(placed.customers)}
    old_owners = np.array([place_of.get(customer, -1) for customer in log.customers], np.int64)[owners[numbers]]
    new_owners = windows.owners
    for index in np.flatnonzero(old_owners != new_owners).tolist():
        counted[index].customer_id = placed.customers[new_owners[index]]
    for index in np.flatnonzero(scopes[numbers] != AS_GIVEN).tolist():
        counted[index].amount = round(float(windows.rows["amount"][index]), 2)
        counted[index].scope = AS_GIVEN

    if say:
        unplaced = len(events) - len(placed)
        dropped = np.count_nonzero(np.delete(scopes, numbers) != IF_PAID) - unplaced
        counts = {"repeats, or events that a cancellation undoes": dropped, "refunds whose order is unknown": unplaced}
        left_out = "".join(f" Left out {count:,} {what}." for what, count in counts.items() if count)
        say(f"{len(counted):,} events count.{left_out}")
    return counted


def _in_order(events: list[Event]) -> list[Event]:
    """Sorts by time in numpy, and leaves to Python's slower sort only the events that share their time."""
    times = np.fromiter(map(attrgetter("time"), events), np.int64, len(events))
    order = np.argsort(times, kind="stable")
    events = [events[index] for index in order.tolist()]
    same_as_next = np.flatnonzero(np.diff(times[order]) == 0)
    tied = np.union1d(same_as_next, same_as_next + 1).tolist()
    in_order = sorted(
        (events[index] for index in tied), key=attrgetter("time", "customer_id", "kind", "type", "event_id")
    )
    for index, event in zip(tied, in_order, strict=True):
        events[index] = event
    return events


def _notes(log: EventLog, identities: Identities) -> Iterator[Event]:
    details: dict[tuple[str, int], Event] = {}
    for note in sorted(log.notes):
        customer = identities.id_in_use(note.customer)
        if note.kind in LINKS:
            yield Event(note.customer, note.time, ONLY_NOTES, "alias", notes=(note,))
        elif note.kind == "detail":
            event = details.setdefault((customer, note.time), Event(customer, note.time, ONLY_NOTES, "details"))
            event.notes += (note,)
        elif note.kind in ACTIONS and note.kind != "contacted":
            yield Event(customer, note.time, ONLY_NOTES, f"churnwatch.{note.kind}", notes=(note,))
    yield from details.values()


def columns_of(events: Sequence[Event]) -> dict[str, list[Any]]:
    """Each column's values, with times in milliseconds. A value that is missing is empty, zero or None.

    A customer's details are shown as a profile with no traits.
    """
    columns = {
        name: list(map(attrgetter("time" if name == "timestamp" else name), events))
        for name in (*COLUMNS, "currency", "order_id", "subscription_id", "period", "traits")
    }
    columns["order_id"] = ["" if e.kind == ORDER and e.order_id == e.event_id else e.order_id for e in events]
    columns["period"] = [period and format_period(period) for period in columns["period"]]
    columns["traits"] = [None if traits is None else _as_json(traits) for traits in columns["traits"]]
    columns |= {name: [None] * len(events) for name in _OF_NOTES}
    for index in compress(range(len(events)), map(attrgetter("notes"), events)):
        for name, value in events[index].fields_of_notes().items():
            columns[name][index] = _as_json(value) if name == "details" else value
            if name == "details":
                columns["type"][index] = "profile"
    return columns


def _as_json(value: dict[str, Any]) -> str:
    return msgspec.json.encode(value).decode()


def write_events(events: Sequence[Event], out: TextIO) -> None:
    """The time is written to the second, and any remainder goes in the column `milliseconds`."""
    table = columns_of(events)
    seconds, milliseconds = np.divmod(np.array(table.pop("timestamp"), np.int64), SECOND)
    optional = {"milliseconds": milliseconds.tolist()} | {name: table[name] for name in table if name not in COLUMNS}
    table |= optional
    header = [*COLUMNS, *(name for name, values in optional.items() if any(values))]
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(header)
    for start in range(0, len(events), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        times = format_times(seconds[part] * SECOND)
        writer.writerows(
            zip(*(times if name == "timestamp" else _cells(table[name][part]) for name in header), strict=True)
        )


def _cells(values: list[Any]) -> Iterable[Any]:
    """One column's values as CSV cells."""
    if isinstance(next(filter(None, values), None), float | int):
        return map(_number_cell, values)
    return [as_text(value) if value else "" for value in values]


@lru_cache(2**16)
def _number_cell(number: float) -> str:
    return np.format_float_positional(number, 15, fractional=False, trim="-") if number else ""

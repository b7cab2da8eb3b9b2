"""Converts events, notes and alerts to the archive's Arrow tables and back, including tables of older formats."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_core.alerts.alert import Alert, decode_alert, encode_alert
from churn_core.events.ids import usual_spelling
from churn_core.events.log import EventLog
from churn_core.events.notes import ACTIONS, Note
from churn_core.events.rows import ORDER, REFUND, ROW, TRAIT, order_keys, with_contacts
from churn_core.times import parse_iso

TIME = pa.timestamp("ms", "UTC")
LINK_COLUMNS = ("order", "subscription", "period", "scope")
"""Tables of format 1 lack these columns."""
FROM_FORMAT_1 = "from_format_1"
IMPORT = "import"
"""The column with the number of the import or details file that brought a row. It is zero for a row from a topic."""
FROM_OLDER_FORMAT = -1
"""The import number of a row from before imports had numbers."""
_ADDED_IN_FORMAT_3 = ("version", "refunded", "payment")
_ADDED_TO_NOTES = ("by", "action_id", "previous_owner")
_PLAIN = ("id", "kind", "amount", "quantity", *LINK_COLUMNS)


def upgraded_events(table: pa.Table) -> pa.Table:
    if FROM_FORMAT_1 not in table.column_names:
        for name in LINK_COLUMNS:
            table = table.append_column(name, pa.array(np.zeros(len(table), ROW[name])))
        table = table.append_column(FROM_FORMAT_1, pa.array(np.ones(len(table), np.bool_)))
    for name in (name for name in _ADDED_IN_FORMAT_3 if name not in table.column_names):
        table = table.append_column(name, pa.array(np.zeros(len(table), ROW[name])))
    return numbered(table, FROM_OLDER_FORMAT)


def upgraded_notes(table: pa.Table) -> pa.Table:
    for name in (name for name in _ADDED_TO_NOTES if name not in table.column_names):
        table = table.append_column(name, pa.repeat("", len(table)))
    return numbered(table, FROM_OLDER_FORMAT)


def numbered(table: pa.Table, number: int) -> pa.Table:
    """The table with an import number for its rows, unless they have one."""
    if IMPORT in table.column_names:
        return table
    return table.append_column(IMPORT, pa.array(np.full(len(table), number, np.int32)))


def without_rows_of(stored: pa.Table, table: pa.Table) -> pa.Table:
    """The rows of `table` that are not stored already. An import's rows do not count, since it may be undone."""
    if IMPORT in stored.column_names:
        stored = stored.filter(pc.less_equal(stored[IMPORT], 0))
    # `trait_value` is left out of the join, where a null would match nothing. The other columns determine it.
    keys = [
        name for name in table.column_names if name not in ("trait_value", FROM_FORMAT_1, IMPORT, *_ADDED_IN_FORMAT_3)
    ]
    table = table.join(stored.select(keys), keys, join_type="left anti", use_threads=False)
    if FROM_FORMAT_1 not in stored.column_names:
        return table
    # Format 1 read no order or subscription id, so it knew some events by another id.
    keys = [name for name in keys if name not in ("id", *LINK_COLUMNS)]
    return table.join(stored.filter(stored[FROM_FORMAT_1]).select(keys), keys, join_type="left anti", use_threads=False)


def table_of_events(log: EventLog) -> pa.Table:
    rows = log.rows
    codes, name_of_row = np.unique(rows["name"], return_inverse=True)
    values: list[str | None] = [None] * len(rows)
    for index in np.flatnonzero(rows["kind"] == TRAIT).tolist():
        values[index] = log.values[int(rows["name"][index]), abs(int(rows["quantity"][index]))]
    return pa.table(
        {
            "customer_id": pa.array(log.customers, pa.string()).take(log.owners),
            "timestamp": pa.array(rows["time"], TIME),
            "name": pa.array([log.names[code] for code in codes.tolist()], pa.string()).take(name_of_row),
            "name_code": rows["name"],
            "trait_value": pa.array(values, pa.string()),
            **{field: rows[field] for field in _PLAIN},
            FROM_FORMAT_1: np.zeros(len(rows), np.bool_),
            **{field: rows[field] for field in _ADDED_IN_FORMAT_3},
        }
    )


def events_in(table: pa.Table) -> EventLog:
    rows = np.zeros(len(table), ROW)
    rows["time"] = table["timestamp"].cast(pa.int64()).to_numpy()
    rows["name"] = table["name_code"].to_numpy()
    for field in (*_PLAIN, *_ADDED_IN_FORMAT_3):
        rows[field] = table[field].to_numpy()
    customers = table["customer_id"].combine_chunks().dictionary_encode()
    names = {row["name_code"]: row["name"] for row in table.group_by(["name_code", "name"]).aggregate([]).to_pylist()}
    traits = table.filter(pc.is_valid(table["trait_value"]))
    values = traits.group_by(["name_code", "quantity", "trait_value"]).aggregate([]).to_pylist()
    return EventLog(
        customers.dictionary.to_pylist(),
        customers.indices.to_numpy().astype(np.int64),
        with_contacts(rows, names),
        names,
        {(row["name_code"], abs(int(row["quantity"]))): row["trait_value"] for row in values},
    )


def table_of_notes(notes: Sequence[Note]) -> pa.Table:
    return pa.table(
        {
            "customer_id": pa.array([note.customer for note in notes], pa.string()),
            "timestamp": pa.array([note.time for note in notes], TIME),
            **{
                name: pa.array([getattr(note, name) for note in notes], pa.string())
                for name in ("kind", "name", "value", *_ADDED_TO_NOTES)
            },
        }
    )


def notes_in(table: pa.Table) -> Iterator[Note]:
    """Every order may repeat a name and a link. Only the first and the last of such repeats are given."""
    table = table.set_column(1, "time", table["timestamp"].cast(pa.int64()))
    is_action = pc.is_in(table["kind"], pa.array(ACTIONS))
    spans = (
        table.filter(pc.invert(is_action))
        .group_by(["customer_id", "kind", "name", "value"])
        .aggregate([("time", "min"), ("time", "max")])
    )
    for part, rest in (
        (table.filter(is_action), ("time", "value", *_ADDED_TO_NOTES)),
        (spans, ("time_min", "value")),
        (spans, ("time_max", "value")),
    ):
        yield from map(Note, *(part[name].to_pylist() for name in ("customer_id", "kind", "name", *rest)))


def table_of_alerts(alerts: Sequence[Alert]) -> pa.Table:
    return pa.table(
        {
            "customer_id": pa.array([alert.subject for alert in alerts], pa.string()),
            "timestamp": pa.array([parse_iso(alert.time) for alert in alerts], TIME),
            "alert": pa.array([encode_alert(alert).decode() for alert in alerts], pa.string()),
        }
    )


def alerts_in(table: pa.Table) -> list[Alert]:
    return [decode_alert(text) for text in table["alert"].to_pylist()]


def with_format_1_ids(log: EventLog, archived: Iterable[pa.Table]) -> EventLog:
    """Gives an order or a refund the id of one that format 1 archived with the same customer, time and amount.

    Format 1 took some files' order ids from their content or from another column. Without this, an export that overlaps
    what was imported then would count those orders twice.
    """
    tables = (table.filter(table[FROM_FORMAT_1]) for table in archived)
    stored = EventLog.join(events_in(table) for table in tables if len(table))
    if not len(stored):
        return log
    old = _by_content(stored, log)
    new = _by_content(log, stored)
    rows = log.rows.copy()
    for content in old.keys() & new.keys():
        old_ids = set(stored.rows["id"][old[content]].tolist())
        new_ids = set(rows["id"][new[content]].tolist())
        for new_id, old_id in zip(sorted(new_ids - old_ids), sorted(old_ids - new_ids), strict=False):
            places = [place for place in new[content] if rows["id"][place] == new_id]
            if rows["kind"][places[0]] == ORDER:
                rows["order"][places] = order_keys(rows[places])
            rows["id"][places] = old_id
    return replace(log, rows=rows)


def _by_content(log: EventLog, other: EventLog) -> dict[tuple[object, ...], list[int]]:
    """Indexes the orders and refunds of `log` by customer, time, kind and amount, if `other` has a row at that time."""
    rows = log.rows
    found = defaultdict(list)
    customers = list(map(usual_spelling, log.customers))
    chosen = np.flatnonzero(np.isin(rows["kind"], (ORDER, REFUND)) & np.isin(rows["time"], other.rows["time"]))
    contents = rows[["time", "kind", "amount"]][chosen].tolist()
    for place, owner, content in zip(chosen.tolist(), log.owners[chosen].tolist(), contents, strict=True):
        found[customers[owner], *content].append(place)
    return found

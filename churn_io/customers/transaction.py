"""Read, change and commit customers' records, so that any process may touch any customer at any time."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from msgspec.structs import asdict, replace

from churn_core.alerts.alert import Alert
from churn_core.arrays import Ints
from churn_core.monitor.customers import Context, Customers
from churn_core.people import details_of
from churn_io.customers.records import LogReplaced, Records
from churn_io.store import Store
from churn_io.store.arguments import Runs
from churn_io.store.connection import WritesLost
from churn_io.store.keys import SHARDS
from churn_io.store.offsets import Applied, Consumed, offset_field

T = TypeVar("T")

PAGE = 5000

Change = Callable[[Records, Ints, Context], None]
"""Changes `records.customers` in place. It is also told which of the transaction's customers they are."""


@dataclass
class Receipt:
    alerts: list[Alert] = field(default_factory=list)
    conflicts: int = 0
    queued: int = 0
    """How many earned a raise, and now wait for room within the weekly limit."""
    posted: set[int] = field(default_factory=set)
    """The shards that have new messages in their outbox."""

    def add(self, other: "Receipt") -> None:
        self.alerts += other.alerts
        self.conflicts += other.conflicts
        self.queued += other.queued
        self.posted |= other.posted


def transact(
    store: Store,
    ids: list[str],
    context: Context,
    change: Change,
    batch: Consumed | None = None,
    then: Callable[[], Receipt] = Receipt,
) -> Receipt:
    """With a batch, its offsets are recorded once every customer is in, and whatever must `then` follow is done."""
    receipt, pending, complete = Receipt(), np.arange(len(ids)), set[int]()
    applied = store.offsets.before(batch) if batch else Applied()
    marks = [part for p, (_, end) in batch.spans.items() for part in (offset_field(p), end)] if batch else []
    while len(pending):
        # 1. Read the heads.
        records, pending = _load(store, ids, pending, context)
        if applied.lost_by(records.loaded.metas):
            store.customers.lost_writes = True
            raise WritesLost
        # 2. Change the customers in memory.
        try:
            change(records, pending, context)
            _add_details(store, [alert for _, alert in records.customers.alerts])
            changes = records.changes()
        except LogReplaced:
            continue
        # 3. Commit each one whose revision still stands, with their timer, place on the list, and messages.
        conflicted, done = store.customers.commit(records.loaded, changes, context.generation, marks)
        complete |= done
        receipt.alerts += [alert for index, alert in records.customers.alerts if not conflicted[index]]
        receipt.posted.update(records.loaded.shards[[index for index, _ in changes.messages]].tolist())
        receipt.queued += int((records.newly_queued & ~conflicted).sum())
        receipt.conflicts += int(conflicted.sum())
        # 4. Go again for those that another process changed meanwhile.
        pending = pending[conflicted]
    receipt.add(then())
    if batch:
        store.offsets.record(batch, applied, complete)
    return receipt


def _add_details(store: Store, alerts: list[Alert]) -> None:
    """`deliver` has no Redis, so an alert carries what a CRM needs to know the person."""
    notes = store.notes.read({alert.subject for alert in alerts})
    for alert in (alert for alert in alerts if alert.subject in notes or "@" in alert.subject):
        alert.data = replace(alert.data, **asdict(details_of(alert.subject, notes.get(alert.subject, []))))


def read(store: Store, ids: list[str], context: Context, look: Callable[[Customers], T]) -> T:
    """What `look` makes of some customers, who come in no particular order."""
    return read_records(store, ids, context, lambda records: look(records.customers))


def read_records(store: Store, ids: list[str], context: Context, look: Callable[[Records], T]) -> T:
    while True:
        try:
            return look(_load(store, ids, np.arange(len(ids)), context)[0])
        except LogReplaced:
            continue


def pages_of_ids(store: Store) -> Iterator[list[str]]:
    """Every customer once, some thousands at a time."""
    for shard in range(SHARDS):
        cursor, seen = None, set[str]()
        while cursor != 0:
            cursor, page = store.customers.scan(shard, cursor or 0, PAGE)
            # A scan repeats entries when Redis resizes the hash meanwhile.
            if ids := [customer for customer in page if customer not in seen]:
                seen.update(ids)
                yield ids


def _load(store: Store, ids: list[str], chosen: Ints, context: Context) -> tuple[Records, Ints]:
    """The records of the chosen, in the order of their shards, and the chosen in that order."""
    encoded = list(map(str.encode, ids if len(chosen) == len(ids) else map(ids.__getitem__, chosen.tolist())))
    chosen = np.arange(len(ids)) if len(chosen) == len(ids) else chosen
    shards = np.fromiter(map(zlib.crc32, encoded), np.int64, len(encoded)) % SHARDS
    order = np.argsort(shards.astype(np.uint8), kind="stable")
    loaded = store.customers.load(Runs.of(encoded).take(order), shards[order])
    chosen = chosen[order]
    return Records(store.customers, loaded, list(map(ids.__getitem__, chosen.tolist())), context), chosen

"""Read, change and commit customers' records under the live model and policy.

Any process may touch any customer at any time. A commit takes effect only if the customer's record is still as it was
loaded, and whoever loses that race loads it again.
"""

import logging
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from msgspec.structs import asdict, replace

from churn_core.alerts.alert import Alert
from churn_core.arrays import Ints, Mask
from churn_core.definitions import definition_named
from churn_core.events.feed import ORDERS, Kinds
from churn_core.events.identity import Identities
from churn_core.events.log import EventLog
from churn_core.model.scoring import Model
from churn_core.monitor.advance import NO_EVENTS, advance
from churn_core.monitor.customers import Context, Customers
from churn_core.people import People, details_of
from churn_io.customers.records import LogReplaced, Records
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.arguments import ByteSlices
from churn_io.store.connection import Outdated, WritesLost, flattened
from churn_io.store.control import Control
from churn_io.store.keys import SHARDS
from churn_io.store.offsets import Applied, Consumed, offset_field
from churn_io.store.registry import NoSuchModel

logger = logging.getLogger(__name__)

T = TypeVar("T")

PAGE = 5000

Change = Callable[[Records, Ints, Context], None]
"""A function that changes `records.customers` in place. It is also given their indexes among the transaction's ids."""


@dataclass
class Receipt:
    """What a transaction has committed."""

    alerts: list[Alert] = field(default_factory=list)
    conflicts: int = 0
    queued: int = 0
    """How many customers earned a raise, and now wait for room within the weekly limit."""
    posted: set[int] = field(default_factory=set)
    """The shards that have new messages in their outbox."""

    def add(self, other: "Receipt") -> None:
        self.alerts += other.alerts
        self.conflicts += other.conflicts
        self.queued += other.queued
        self.posted |= other.posted


def applying(events: EventLog) -> Change:
    """The usual change to customers: apply these events, and the passing of time."""
    return lambda records, chosen, context: advance(
        records.customers, events.of(chosen) if len(events) else NO_EVENTS, context
    )


class CustomerUpdater:
    """The store, together with its live model, which is kept loaded between batches."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self._settings = settings
        self._model: Model | None = None

    def context(self, control: Control | None = None, *, capacity: int = 0) -> Context:
        control = control or self.store.control.read()
        live = control.model.live
        if not live:
            self._model = None
        elif self._model is None or self._model.card.version != live:
            try:
                self._model = self.store.registry.bundle(live).load(self._settings.device)
            except NoSuchModel:
                # Undoing an import removes a model, which `control` may still name if it was read a moment before.
                if (latest := self.store.control.read()).model.live == live:
                    raise
                return self.context(latest, capacity=capacity)
            logger.info("The live model is %s", live)
        return Context(
            group=self._settings.group,
            model=self._model,
            choices=control.policy.choices,
            clock=control.time.clock,
            since=control.time.since,
            capacity=capacity,
            epoch=control.model.epoch,
            policy_version=control.policy.policy_version,
            dormant_after=self._settings.dormant_after,
            missing_orders=control.holds.missing_orders,
            orders_indexed_from=control.metadata.orders_indexed_from,
            sequence_floor=control.metadata.sequence_floor,
        )

    def feed_kinds(self, context: Context | None = None) -> Kinds:
        """The kinds of event that move the clock under the live model, or else under the definition that is set."""
        model = (context or self.context()).model
        churn = model.card.churn if model else self._settings.churn
        return definition_named(churn).feed_kinds() if churn else ORDERS

    def transact(self, ids: list[str], change: Change, context: Context | None = None) -> Receipt:
        """Apply a change to these customers, and retry any that conflict. Events go through `Intake.apply` instead."""
        transaction = Transaction(self, context)
        pending = np.arange(len(ids))
        while len(pending):
            with transaction.attempt():
                records, pending = transaction.load(ids, pending)
                change(records, pending, transaction.context)
                pending = pending[transaction.commit(records)]
        return transaction.receipt


class Transaction:
    """The steps that change customers: load, commit and, if the change comes from a `batch`, record its offsets."""

    def __init__(self, live: CustomerUpdater, context: Context | None, batch: Consumed | None = None) -> None:
        self._live = live
        self._store = live.store
        self._batch = batch
        self.context = context or live.context()
        self.receipt = Receipt()
        self._applied = self._store.offsets.before(batch) if batch else Applied()
        self._marks = flattened({offset_field(each): end for each, (_, end) in batch.spans.items()}) if batch else []
        self._marked_shards: set[int] = set()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Abandon the block if a window, the model or the policy changed under it, so that the caller tries again."""
        try:
            yield
        except LogReplaced:
            return
        except Outdated as refusal:
            # A failover may have lost a change of generation that a shard has seen. The generation must then be raised
            # past that shard's, or the shard would refuse every commit.
            if self._store.control.read().generation < refusal.generation:
                self._store.control.outrun_generation(refusal.generation)
            self.context = self._live.context(capacity=self.context.capacity)

    def load(self, ids: list[str], chosen: Ints) -> tuple[Records, Ints]:
        """Load the chosen ids. Gives their records, sorted by shard, and `chosen` in the same order."""
        records, chosen = _load(self._store, ids, chosen, self.context)
        if self._applied.lost_by(records.loaded.metas):
            self._store.customers.lost_writes = True
            raise WritesLost
        return records, chosen

    def commit(self, records: Records) -> Mask:
        """Write each customer's record, timer, place on a list and messages.

        Marks the customers who were not written, because another process has changed them since they were loaded.
        """
        _add_details(self._store, [alert for _, alert in records.customers.alerts])
        changes = records.changes()
        conflicted, marked = self._store.customers.commit(records.loaded, changes, self.context.generation, self._marks)
        self._marked_shards |= marked
        self.receipt.add(
            Receipt(
                alerts=[alert for index, alert in records.customers.alerts if not conflicted[index]],
                conflicts=int(conflicted.sum()),
                queued=int((records.newly_queued & ~conflicted).sum()),
                posted=set(records.loaded.shards[[index for index, _ in changes.messages]].tolist()),
            )
        )
        return conflicted

    def record_offsets(self) -> None:
        if self._batch:
            self._store.offsets.record(self._batch, self._applied, self._marked_shards)


def _add_details(store: Store, alerts: list[Alert]) -> None:
    """Add each customer's name, address and segments to their alerts, since `deliver` cannot read them from Redis."""
    present_ids = [alert.data.merged_into or alert.subject for alert in alerts]
    people = People(store.details.read(set(present_ids)), {}, store.computed.read(set(present_ids)))
    for alert, customer in zip(alerts, present_ids, strict=True):
        if (fields := people.fields_of(customer)) or "@" in alert.subject:
            alert.data = replace(alert.data, **asdict(details_of(alert.subject, fields)))


def read(store: Store, ids: list[str], context: Context, look: Callable[[Customers], T]) -> T:
    """Load some customers, in no particular order, and give what `look` returns for them. Nothing is changed."""
    return read_records(store, ids, context, lambda records: look(records.customers))


def read_records(store: Store, ids: list[str], context: Context, look: Callable[[Records], T]) -> T:
    while True:
        try:
            return look(_load(store, ids, np.arange(len(ids)), context)[0])
        except LogReplaced:
            continue


def in_pages(items: list[T]) -> Iterator[list[T]]:
    """These ids or records, as many at a time as one read should take."""
    return (items[start : start + PAGE] for start in range(0, len(items), PAGE))


def pages_of_ids(store: Store) -> Iterator[list[str]]:
    """The id of every customer, once each, in pages of a few thousand."""
    for shard in range(SHARDS):
        cursor = None
        seen = set[str]()
        while cursor != 0:
            cursor, page = store.customers.scan(shard, cursor or 0, PAGE)
            # A scan repeats entries when Redis resizes the hash meanwhile.
            if ids := [customer for customer in page if customer not in seen]:
                seen.update(ids)
                yield ids


def _load(store: Store, ids: list[str], chosen: Ints, context: Context) -> tuple[Records, Ints]:
    """Load the chosen ids. Gives their records, sorted by shard, and `chosen` in the same order."""
    encoded = list(map(str.encode, ids if len(chosen) == len(ids) else map(ids.__getitem__, chosen.tolist())))
    chosen = np.arange(len(ids)) if len(chosen) == len(ids) else chosen
    shards = np.fromiter(map(zlib.crc32, encoded), np.int64, len(encoded)) % SHARDS
    order = np.argsort(shards.astype(np.uint8), kind="stable")
    loaded = store.customers.load(ByteSlices.of(encoded).take(order), shards[order])
    chosen = chosen[order]
    records = Records(store.customers, loaded, list(map(ids.__getitem__, chosen.tolist())), context)
    records.customers.other_ids = lambda customer: Identities(store.aliases.read([customer]).values()).groups
    return records, chosen

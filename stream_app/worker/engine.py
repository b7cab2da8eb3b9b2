"""The worker's scoring work. It runs on one thread of its own, so the event loop stays responsive."""

from collections.abc import Mapping, Sequence
from typing import Any

from churn_core.alerts.alert import RAISED
from churn_core.arrays import Ints, Structs
from churn_core.errors import BadEvent
from churn_core.events.feed import FeedTime, evidence
from churn_core.events.log import EventLog
from churn_core.monitor.checks import check_due
from churn_core.monitor.context import Context
from churn_core.monitor.customers import Records
from churn_core.monitor.ingest import ingest
from churn_core.times import DAY, HOUR, NEVER
from churn_io.clock import wall_clock
from churn_io.monitor.live import LiveModel
from churn_io.monitor.transaction import Receipt
from churn_io.settings import Settings
from churn_io.sources.topics import read_records
from churn_io.store import Store
from churn_io.store.control import MAX_NAMES
from churn_io.store.customers import Advance, Partition
from stream_app.worker.clock import Clock

ACTIVITY_ROWS = 50


class Engine:
    def __init__(self, store: Store, clock: Clock, settings: Settings) -> None:
        self._store, self._clock, self._settings = store, clock, settings
        self._live = LiveModel(store, settings)
        self._feed_time, self._feed = FeedTime(), NEVER
        self._activity_time, self._active_hour = FeedTime(), 0
        self._named: set[int] = set()

    def context(self) -> Context:
        return self._live.context(self._clock.control, room=self._clock.room)

    def decode(self, records: Mapping[Any, Sequence[Any]]) -> tuple[EventLog, list[tuple[Any, BadEvent]]]:
        return read_records(records, self._settings, wall_clock())

    def apply(self, log: EventLog, spans: dict[Partition, tuple[int, int]]) -> Receipt:
        """Load the customers, step them, and commit them together with the offsets."""
        self._remember_names(log)
        context = self.context()
        model = context.model
        rows = evidence(log, model.card.churn if model else self._settings.churn or "inactivity")
        feed = self._feed_time.advance(max(self._feed, self._clock.applied.feed), rows, wall_clock())
        self._note_pace(log, rows, feed)

        def change(records: Records, chosen: Ints, context: Context) -> None:
            ingest(records, log if len(chosen) == len(log.customers) else log.of(chosen), context)

        receipt = self._live.transact(log.customers, change, context, Advance(spans, feed))
        self._feed = feed
        return self._count(receipt)

    def check(self, customers: list[str]) -> Receipt:
        return self._count(
            self._live.transact(customers, lambda records, _, now: check_due(records, now), self.context())
        )

    def _note_pace(self, log: EventLog, feed_rows: Structs, feed: int) -> None:
        """Before the commit, so that the outage watch never knows less than the clock does."""
        self._store.rates.add_orders(feed_rows, feed)
        activity = self._activity_time.advance(NEVER, evidence(log, "cancel")[-ACTIVITY_ROWS:], wall_clock())
        if activity != NEVER and activity // HOUR != self._active_hour:
            self._store.control.set(activity=activity)
            self._active_hour = activity // HOUR

    def _count(self, receipt: Receipt) -> Receipt:
        if raised := sum(alert.type == RAISED for alert in receipt.alerts):
            self._clock.breaker_room -= raised
            self._store.rates.add_raises(self._clock.control.clock // DAY, raised)
        if receipt.wave:
            self._store.control.set(tripped=1)
            self._clock.control = self._store.control.read()
        return receipt

    def _remember_names(self, log: EventLog) -> None:
        if len(self._named) < MAX_NAMES and (new := log.names.keys() - self._named):
            self._store.control.remember_names({code: log.names[code] for code in new})
            self._named |= new

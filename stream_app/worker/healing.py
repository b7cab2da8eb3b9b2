"""Mending a Redis that has lost its latest writes, in a failover or by returning from a snapshot.

Events are read again from the source topics. Statuses come back from the alert topics, so that no alert is sent
twice and no id is used for two. Each shard notes how far into those topics it has been compared.
"""

import logging

from churn_core.alerts.alert import alerts_among, source_of
from churn_core.monitor.statuses import SentAlerts
from churn_io import kafka
from churn_io.customers.transaction import LiveModel
from churn_io.settings import Settings
from churn_io.store.connection import StateLost, WritesLost
from churn_io.store.offsets import fields_by_partition, offset_field
from stream_app.worker.engine import Engine

log = logging.getLogger(__name__)

ALERTS_AT_ONCE = 250
"""Few, as live events wait behind each slice."""
_COMPARED = "compared"


class Healer:
    def __init__(self, live: LiveModel, engine: Engine, topics: kafka.Topics, settings: Settings) -> None:
        self._live, self._store, self._engine, self._topics, self._settings = live, live.store, engine, topics, settings
        self._unfinished: kafka.Offsets = {}

    async def heal(self) -> None:
        """Safe to repeat, and to run in several workers at once. It raises WritesLost if Redis goes back meanwhile."""
        ends = await self._topics.ends(self._settings.alert_topics)
        self._unfinished = starts = await self._engine.on_thread(self._begin, ends)
        async for records in kafka.read_between(self._settings, starts, ends):
            for start in range(0, len(records), ALERTS_AT_ONCE):
                await self._engine.on_thread(self._restore_statuses, records[start : start + ALERTS_AT_ONCE])
        await self._engine.on_thread(self._finish, {p: end for p, end in ends.items() if end != starts[p]})
        self._unfinished = {}

    def _begin(self, ends: kafka.Offsets) -> kafka.Offsets:
        """Rewind the source topics as far as any shard needs. Gives where to read the alert topics from."""
        applied = self._store.offsets.read()
        metas, damaged = self._store.customers.audit()
        if damaged:
            raise StateLost
        self._store.customers.lost_writes = False
        self._store.offsets.rewind(applied.lost_by(metas))
        compared = [fields_by_partition(meta, _COMPARED) for meta in metas.values()]
        starts = {p: min(self._unfinished.get(p, 2**63), *(int(each.get(p, 0)) for each in compared)) for p in ends}
        # An offset past the end means that the topic was made anew.
        return {partition: start * (start <= ends[partition]) for partition, start in starts.items()}

    def _restore_statuses(self, records: list[object]) -> None:
        ours = source_of(self._settings.group)
        alerts = [alert for alert in alerts_among(records) if alert.source == ours]
        if (control := self._store.control.read()).policy.alerts_per_week:
            self._store.weekly_limit.restore(alerts, control.time.clock)
        sent = SentAlerts(alerts)
        self._live.transact(list(sent.sequences), lambda loaded, *_: sent.restore(loaded.customers))

    def _finish(self, ends: kafka.Offsets) -> None:
        if ends:
            self._store.customers.set_in_every_shard({offset_field(p, _COMPARED): end for p, end in ends.items()})
        self._store.customers.audit()
        if self._store.customers.lost_writes:
            raise WritesLost

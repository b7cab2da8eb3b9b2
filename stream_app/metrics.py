"""The worker's Prometheus metrics. They are counted per batch, and no label holds users' text."""

from collections.abc import Mapping, Sequence
from typing import Any

from churn_core.errors import BadEvent
from churn_core.monitor.transaction import Receipt
from churn_core.probes import Instruments
from churn_core.store.control import Control
from churn_core.times import SECOND


class Metrics(Instruments):
    def __init__(self) -> None:
        super().__init__("churnwatch")
        counter, gauge, histogram = self.counter, self.gauge, self.histogram
        self._version = ""
        self.events = counter("events_total", "Messages read, duplicates and dead letters included.", "topic")
        self.dead_letters = counter("dead_letters_total", "Messages that were not usable events.", "reason")
        self.alerts = counter("alerts_total", "Alerts decided by this worker.", "kind", "trigger")
        self.conflicts = counter("conflicts_total", "Commits retried because another process came first.")
        self.rewinds = counter("rewinds_total", "Times that Redis lacked events and they were read again.")
        self.batch = histogram("batch_duration_seconds", "From a fetch to its commit in Redis.")
        self.lag = gauge("lag_events", "Source offsets that no worker has applied yet.")
        self.clock = gauge("clock_timestamp_seconds", "The stream clock.")
        self.model_loaded = gauge("model_loaded", "0 while there is no model, and so no alerts.")
        self.model = gauge("model_info", "The live model.", "version")

    def count(self, receipt: Receipt) -> None:
        self.conflicts.inc(receipt.conflicts)
        for alert in receipt.alerts:
            self.alerts.labels(alert.type.rpartition(".")[2], alert.data.trigger).inc()

    def count_batch(
        self, records: Mapping[Any, Sequence[Any]], rejected: list[tuple[Any, BadEvent]], seconds: float
    ) -> None:
        self.batch.observe(seconds)
        for partition, read in records.items():
            self.events.labels(partition.topic).inc(len(read))
        for _, error in rejected:
            self.dead_letters.labels(error.reason).inc()

    def show(self, control: Control, lag: int) -> None:
        self.lag.set(lag)
        self.clock.set(control.clock / SECOND)
        if control.live != self._version:
            self._version = control.live
            self.model_loaded.set(bool(control.live))
            self.model.clear()
            self.model.labels(control.live).set(1)

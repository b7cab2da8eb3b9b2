"""The worker's Prometheus metrics. They are counted per batch, and no label holds users' text."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from churn_core.alerts.alert import TRIGGERS, kind_of
from churn_core.arrays import Floats
from churn_core.errors import REASONS
from churn_core.model.card import Card
from churn_core.monitor.customers import Context, Customers
from churn_core.times import SECOND, parse_iso
from churn_io.customers.transaction import Receipt, read
from churn_io.probes import Instruments
from churn_io.sources.topics import Rejected
from churn_io.store import Store
from churn_io.store.customers import Census
from stream_app.worker.clock import Clock

SAMPLE = 1024
FEWEST = 100
"""Drift is not reported for fewer risks than this, since it would be mostly noise."""


def sample_risks(store: Store, context: Context) -> Floats:
    model = context.require_model()
    clock = context.clock

    def look(customers: Customers) -> Floats:
        active = np.flatnonzero(model.definition.can_be_kept(customers.facts, clock))
        return customers.snapshot(model, active, np.full(len(active), clock)).risk(clock)

    return read(store, store.customers.sample(SAMPLE), context, look)


def drift(risks: Floats, percentiles: list[float]) -> float:
    """The population stability index, over the deciles of risk at the end of training."""
    if len(risks) < FEWEST or not percentiles:
        return np.nan
    edges = np.unique(percentiles[9::10])
    then, now = (
        np.bincount(np.searchsorted(edges, each), minlength=len(edges) + 1) + 0.5 for each in (percentiles, risks)
    )
    then = then / then.sum()
    now = now / now.sum()
    return float(((now - then) * np.log(now / then)).sum())


class WorkerMetrics(Instruments):
    def __init__(self) -> None:
        super().__init__("churnwatch")
        counter = self.counter
        gauge = self.gauge
        histogram = self.histogram
        self._version = ""
        self.events = counter("events_total", "Messages read, duplicates and dead letters included.", "topic")
        self.dead_letters = counter("dead_letters_total", "Messages that were not usable events.", "reason")
        self.alerts = counter("alerts_total", "Alerts decided by this worker.", "kind", "trigger")
        self.checks = counter("checks_total", "Customers checked with no event, by why.", "cause")
        self.conflicts = counter("conflicts_total", "Commits retried because another process came first.")
        self.rewinds = counter("rewinds_total", "Times that Redis lacked events and they were read again.")
        self.batch = histogram("batch_duration_seconds", "From a fetch to its commit in Redis.")
        self.lag = gauge("lag_events", "Source offsets that no worker has applied yet.")
        self.clock = gauge("clock_timestamp_seconds", "The stream clock.")
        self.model_loaded = gauge("model_loaded", "0 while there is no model, and so no alerts.")
        self.model = gauge("model_info", "The live model.", "version")
        self.latency = histogram("event_latency_seconds", "From produce to commit, for each fetch's oldest messages.")
        self.feed_age = gauge("feed_age_seconds", "The wall clock, less the feed time.")
        self.overdue = gauge("orders_overdue", "Orders usual between the feed time and 30 hours ago.")
        self.held = gauge("alerts_held", "1 while this holds alerts back.", "reason")
        self.state_lost = gauge("state_lost", "1 while Redis is emptied, being rebuilt, or set to evict.")
        self.timers_due = gauge("timers_due", "Customers waiting for a check; 0 while alerts are held.")
        self.outbox = gauge("outbox_messages", "Messages that the broker has yet to acknowledge.")
        self.customers = gauge("customers", "Records in Redis.")
        self.at_risk = gauge("customers_at_risk", "Customers marked at risk.")
        self.risk = gauge("risk_share_ratio", "The share of sampled active customers in each tenth of risk.", "decile")
        self.drift = gauge("risk_drift", "Population stability index of risk, against the end of training.")
        self.trained_until = gauge("model_data_timestamp_seconds", "Where the live model's training data ends.")
        self.quality = gauge(
            "model_quality", "The live model's figures on the period that it was tested on.", "measure"
        )
        self._alerts_by = {
            each: self.alerts.labels(kind_of(each).rpartition(".")[2], each) for each in TRIGGERS.values()
        }
        for reason in REASONS:
            self.dead_letters.labels(reason)

    def count(self, receipt: Receipt) -> None:
        self.conflicts.inc(receipt.conflicts)
        for trigger, count in Counter(alert.data.trigger for alert in receipt.alerts).items():
            self._alerts_by[trigger].inc(count)

    def count_batch(self, records: Mapping[Any, Sequence[Any]], rejected: list[Rejected], seconds: float) -> None:
        self.batch.observe(seconds)
        for partition, theirs in records.items():
            self.events.labels(partition.topic).inc(len(theirs))
            self.latency.observe(max(time.time() - theirs[0].timestamp / SECOND, 0))
        for *_, error in rejected:
            self.dead_letters.labels(error.reason).inc()

    def show_census(self, census: Census, *, held: bool) -> None:
        self.timers_due.set(0 if held else census.timers_due)
        self.outbox.set(census.outbox)
        self.customers.set(census.customers)
        self.at_risk.set(census.at_risk)

    def show_model(self, card: Card, risks: Floats) -> None:
        for tenth, count in enumerate(np.histogram(risks, 10, (0, 1))[0]):
            self.risk.labels(f"{tenth / 10:.1f}").set(count / max(len(risks), 1))
        self.drift.set(drift(risks, card.risk_percentiles))
        self.trained_until.set(parse_iso(card.trained_until) / SECOND)
        for measure in ("auc", "brier", "ece"):
            self.quality.labels(measure).set(card.metrics.get(measure, np.nan))

    def show(self, clock: Clock) -> None:
        control = clock.control
        self.lag.set(clock.lag)
        self.state_lost.set(bool(clock.fault))
        self.feed_age.set(time.time() - clock.applied.feed / SECOND if clock.applied.feed else np.nan)
        self.overdue.set(clock.outages.overdue(clock.applied.feed))
        for reason, holding in control.holding.items():
            self.held.labels(reason).set(holding)
        self.clock.set(control.time.clock / SECOND)
        if control.model.live != self._version:
            self._version = control.model.live
            self.model_loaded.set(bool(control.model.live))
            self.model.clear()
            self.model.labels(control.model.live).set(1)

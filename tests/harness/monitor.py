"""The monitor's core on a real Redis, with the clock in the test's hands."""

from dataclasses import replace

import numpy as np

from churn_core.monitor.checks import check_due
from churn_core.monitor.context import Context
from churn_core.monitor.ingest import ingest
from churn_io.monitor.transaction import read, transact
from churn_io.store import Store
from tests.harness.events import day, log_of


class Monitor:
    def __init__(self, settings, model, since=0, threshold=0.5):
        self.store = Store(settings)
        self.store.control.create()
        self.context = Context(settings.group, model, 1, threshold, day(since), day(since), room=10_000)
        self.alerts = []

    def set(self, **changes):
        self.context = replace(self.context, **changes)

    def transact(self, customers, change, advance=None):
        receipt = transact(self.store.customers, customers, self.context, change, advance)
        self.alerts += receipt.alerts
        return receipt

    def ingest(self, events, advance=None):
        log = log_of(events)
        return self.transact(log.customers, lambda records, chosen, now: ingest(records, log.of(chosen), now), advance)

    def check(self, customers):
        self.transact(customers, lambda records, _, now: check_due(records, now))

    def tick(self, on_day):
        """Move the clock, run the timers, and say how many were due."""
        self.set(clock=day(on_day))
        self.check(due := self.store.customers.due(day(on_day), 100_000))
        return len(due)

    def records(self, customers):
        return read(self.store.customers, customers, self.context)

    def risks(self, customers, on_day):
        at = np.full(len(customers), day(on_day))
        return self.records(customers).snapshot(self.context.model, np.arange(len(at)), at).risk(at)

"""Putting history straight into Redis, with no alerts about it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from churn_core.arrays import Ints
from churn_core.events.feed import evidence
from churn_core.events.log import EventLog
from churn_core.events.span import last_sound
from churn_core.model.card import Churn
from churn_core.monitor.checks import check_at_clock
from churn_core.monitor.context import Context
from churn_core.monitor.customers import Records
from churn_core.monitor.ingest import absorb
from churn_core.progress import Progress, unwatched
from churn_core.times import NEVER
from churn_io.clock import wall_clock
from churn_io.monitor.live import LiveModel
from churn_io.settings import Settings
from churn_io.store import Store

CUSTOMERS_AT_ONCE = 4000

Amend = Callable[[Records, Context], None]


def complete_until(log: EventLog, churn: Churn) -> int:
    """Where the clock would stand after this log."""
    times = np.sort(evidence(log, churn)["time"])
    return min(last_sound(times), wall_clock()) + 1 if len(times) else NEVER


class Backfill:
    """Each customer's events and their check go in one commit, so it is safe to stop, or to repeat."""

    def __init__(self, store: Store, settings: Settings, until: int, amend: Amend | None = None) -> None:
        self._store, self._until, self._amend = store, until, amend
        self._live = LiveModel(store, settings)

    def load(self, log: EventLog, progress: Progress = unwatched) -> None:
        self._store.control.remember_names(log.names)
        model = self._live.context().model
        self._store.rates.add_orders(evidence(log, model.card.churn if model else "inactivity"), self._until)
        done = 0
        for part in _by_customer(log):
            self._load(part)
            progress("Loading Redis", done := done + len(part), len(log))

    def _load(self, log: EventLog) -> None:
        def change(records: Records, chosen: Ints, context: Context) -> None:
            absorb(records, log.of(chosen))
            if self._amend:
                self._amend(records, context)
            # Whoever is at risk by now is marked silently, as if monitoring began at this moment.
            now = max(context.clock, self._until)
            if context.model and now != NEVER:
                check_at_clock(records, records.changed & records.exists, replace(context, clock=now, since=now))

        self._live.transact(log.customers, change)

    def finish(self) -> None:
        control = self._store.control
        if self._until == NEVER:
            return
        control.advance_shards(feed=self._until - 1)
        state = control.read()
        control.advance(imported=max(state.clock, self._until))
        # Once workers run, only they move the clock: they know what is still unread.
        if not state.caught_up:
            control.advance(clock=self._until, since=self._until if state.live else NEVER)


def _by_customer(log: EventLog) -> Iterator[EventLog]:
    order = np.argsort(log.owners, kind="stable")
    owners = log.owners[order]
    for first in range(0, len(log.customers), CUSTOMERS_AT_ONCE):
        start, end = np.searchsorted(owners, [first, first + CUSTOMERS_AT_ONCE])
        customers = log.customers[first : first + CUSTOMERS_AT_ONCE]
        yield EventLog(customers, owners[start:end] - first, log.rows.take(order[start:end]))

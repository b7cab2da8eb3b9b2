"""`deliver`: from the alert topic into the queue, and from the queue to each destination."""

from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

import aiohttp

from churn_io.clock import wall_clock
from churn_io.probes import serving_probes
from churn_io.process import run_until_stopped
from churn_io.service import keep_reporting
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.services import Problem
from stream_app.delivery import weekly
from stream_app.delivery.collector import AlertCollector, TombstoneCollector
from stream_app.delivery.database import Erasures, open_database
from stream_app.delivery.destinations import destinations_of
from stream_app.delivery.queue import Queue
from stream_app.delivery.sender import TIMEOUT, DeliveryMetrics, Sender, problem_name
from stream_app.delivery.sinks.crm import ProfileSink
from stream_app.delivery.weekly import SendWeekly, WeeklyMail

if TYPE_CHECKING:
    from stream_app.delivery.profiles import ProfileSync

DEFAULT_PORT = 9467


class Delivery:
    def __init__(
        self, settings: Settings, database: Connection, session: aiohttp.ClientSession, send_weekly: SendWeekly | None
    ) -> None:
        self._destinations = destinations = destinations_of(settings)
        self.metrics = DeliveryMetrics()
        erasures = Erasures(database, settings.group)
        queues = {
            Queue(database, each.sink.name, budget=settings.daily_budget, needs_profile=each.sink.needs_profile): each
            for each in destinations
        }
        self._alerts = AlertCollector(settings, queues, erasures, self.metrics)
        self._tombstones = TombstoneCollector(settings, erasures)
        self._senders = [Sender(each.sink, queue, session, self.metrics) for queue, each in queues.items()]
        self._syncs: list[ProfileSync] = []
        if settings.sync_profiles:
            # This needs the model, which is slow to import and large.
            from stream_app.delivery import profiles

            self._syncs = [
                profiles.ProfileSync(settings, each.sink, sender, database)
                for each, sender in zip(destinations, self._senders, strict=True)
                if isinstance(each.sink, ProfileSink) and each.sink.sync_scope
            ]
        self._mail = None
        if send_weekly and settings.smtp_url:
            turned_on_at = Queue(database, weekly.NAME, budget=None).started_at(wall_clock())
            self._mail = WeeklyMail(settings, turned_on_at, send_weekly)
        self._earlier_problems: dict[str, Problem] | None = None

    @staticmethod
    @asynccontextmanager
    async def open(settings: Settings, send_weekly: SendWeekly | None = None) -> AsyncIterator["Delivery"]:
        with open_database(settings.data_dir) as database:
            async with aiohttp.ClientSession(timeout=TIMEOUT) as session:
                yield Delivery(settings, database, session, send_weekly)

    def blocked_reason(self) -> str | None:
        if not (self._tombstones.caught_up.is_set() and self._alerts.caught_up.is_set()):
            return "reading the backlog"
        return " ".join(filter(None, (sender.blocked_reason for sender in self._senders))) or None

    def problems(self, store: Store) -> list[Problem]:
        """Also passes on what only Redis knows, such as the currency, and which destinations have passed a test."""
        for sink, _ in self._destinations:
            sink.currency = sink.currency or store.currency.known()
        passed = store.services.take_good_tests()
        for sender in self._senders:
            if sender.name in passed:
                sender.passed_a_test = True
        if self._mail:
            self._mail.look(store, passed_a_test=weekly.NAME in passed)
        if self._earlier_problems is None:
            self._earlier_problems = {each.name: each for each in store.services.reported()}
            for sender in self._senders:
                sender.was_failing = problem_name(sender.name) in self._earlier_problems
        found = (
            each.problem() if each.has_counted else self._earlier_problems.get(problem_name(each.name))
            for each in self._senders
        )
        return list(filter(None, [*found, *(each.problem for each in (*self._syncs, self._mail) if each)]))

    def jobs(self) -> list[Coroutine[Any, Any, None]]:
        return [
            self._alerts.run(),
            self._tombstones.run(),
            *map(self._send, self._senders),
            *map(self._send, self._syncs),
            *([self._mail.run()] if self._mail else []),
        ]

    async def _send(self, sender: "Sender | ProfileSync") -> None:
        # Sending waits for the backlog, so that a budget goes to its best alerts and no forgotten customer's is sent.
        await self._alerts.caught_up.wait()
        await self._tombstones.caught_up.wait()
        await sender.run()


def retry_parked(settings: Settings) -> int:
    destinations = destinations_of(settings)
    with open_database(settings.data_dir) as database:
        return sum(Queue(database, sink.name, budget=None).unpark() for sink, _ in destinations)


async def serve(settings: Settings, send_weekly: SendWeekly) -> None:
    async with Delivery.open(settings, send_weekly) as delivery:
        with serving_probes(settings, DEFAULT_PORT, delivery.metrics.registry, delivery.blocked_reason):
            await run_until_stopped([*delivery.jobs(), keep_reporting(settings, "deliver", delivery.problems)])

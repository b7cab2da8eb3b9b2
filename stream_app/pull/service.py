"""The `pull` process: a round every PULL_EVERY, and the hold on alerts for as long as it is behind or failing."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer

from churn_core.errors import UserError
from churn_core.events.message import MAX_MESSAGE_BYTES
from churn_core.times import DAY, HOUR, MINUTE, SECOND
from churn_io import kafka
from churn_io.opening import open_store
from churn_io.probes import Instruments, serving_probes
from churn_io.process import NotYet, run_until_stopped
from churn_io.settings import Settings
from churn_io.store.services import Problem
from stream_app.pull.apis import Shop, ShopApi
from stream_app.pull.cursor import Cursor, PullFolder
from stream_app.pull.fetching import DatabaseFetcher, Fetcher, ImportHistory
from stream_app.pull.shops import api_of, progress, save_progress
from stream_app.receive.records import Record

logger = logging.getLogger(__name__)

DEFAULT_PORT = 9469
LOOK_SECONDS = 1.0
SLACK = 10 * MINUTE
"""Alerts are held once two rounds and this much more have passed without a finished one."""


class PullMetrics(Instruments):
    def __init__(self) -> None:
        super().__init__("churnwatch_pull")
        self.messages = self.counter("messages_total", "Messages that were put on the topics.")
        self.failures = self.counter("failures_total", "Rounds that failed after their retries.")
        self.failing = self.gauge("failing", "1 while the last round has failed.")
        self.until = self.gauge("complete_timestamp_seconds", "The start of the last finished round.")


class Puller:
    def __init__(
        self, settings: Settings, api: Shop, producer: AIOKafkaProducer, import_history: ImportHistory
    ) -> None:
        self._settings = settings
        self._api = api
        self._producer = producer
        self._store = open_store(settings)
        self._control = self._store.control
        self._fetcher = (
            Fetcher(settings, api, self._write, import_history)
            if isinstance(api, ShopApi)
            else DatabaseFetcher(settings, api, import_history)
        )
        self._said = ""
        self.metrics = PullMetrics()
        self.failure: str | None = None

    async def _write(self, records: list[Record]) -> None:
        # The worker makes a dead letter of an oversized message. Cut short, it is still one that Kafka takes.
        receipts = [
            await self._producer.send(topic, value[: MAX_MESSAGE_BYTES + 1], key) for topic, key, value, _ in records
        ]
        await asyncio.gather(*receipts)
        self.metrics.messages.inc(len(records))

    def hold_alerts(self) -> None:
        """Hold alerts until a worker has read all that a round which starts from now on brings."""
        self._control.hold_for_next_pull()

    async def pull(self) -> str:
        """Catch up with the shop, and say so in a sentence."""
        try:
            cursor = await self._catch_up_in_turn()
        except UserError as error:
            self.failure = str(error)
            self.metrics.failures.inc()
            self.metrics.failing.set(1)
            self._control.note_failed_pull(self.failure)
            save_progress(self._settings.data_dir, "failed", self.failure)
            raise
        finally:
            self._report_deletions()
        self.failure = None
        self.metrics.failing.set(0)
        self.metrics.until.set(cursor.until / SECOND)
        self._control.note_pull(cursor.until, cursor.clock_behind)
        sentence = f"Up to date with {self._api.name}. {self._api.limitation or self._api.caution}".strip()
        save_progress(self._settings.data_dir, "following", sentence)
        return sentence

    def _report_deletions(self) -> None:
        asked = PullFolder(self._settings.data_dir).questions()
        advice = (
            "They count until you answer on the console's page for your data, or run `churnwatch pull --once --yes`."
        )
        waiting = asked.doubts if asked.deleted and asked.are_open else []
        self._store.services.report("pull", [Problem("deleted orders", doubt, advice) for doubt in waiting])

    async def _catch_up_in_turn(self) -> Cursor:
        while True:
            self._control.begin_pull()
            try:
                # A hold often means that orders are missing, and they must be fetched before it ends.
                return await self._fetcher.catch_up(audit_every=HOUR if self._control.read().hold else DAY)
            except NotYet:
                await asyncio.sleep(LOOK_SECONDS)

    async def follow(self) -> None:
        is_given = "pull_every" in self._settings.model_fields_set
        every = self._settings.pull_every if is_given else self._api.usual_every
        while True:
            # This is set afresh for each round, because `resume` and `rebuild` clear it.
            self._control.expect_pulls(2 * every + SLACK)
            try:
                self._say_once(logging.INFO, await self.pull())
            except UserError as error:
                self._say_once(logging.ERROR, str(error))
            next_at = time.monotonic() + every / SECOND
            while (left := next_at - time.monotonic()) > 0:
                await asyncio.sleep(min(left, LOOK_SECONDS))
                # A worker that has just started raises nothing until there has been a new round.
                control = self._control.read()
                if not self.failure and control.time.pulled_until < control.holds.pull_needed_from:
                    break
                # The console notes this when the owner has answered the import's questions.
                if self.failure and progress(self._settings.data_dir).phase == "importing":
                    break

    def _say_once(self, level: int, sentence: str) -> None:
        if sentence != self._said:
            logger.log(level, "%s", sentence, extra={"said_once": True})
        self._said = sentence


@asynccontextmanager
async def _started(settings: Settings, import_history: ImportHistory) -> AsyncIterator[Puller]:
    # Idempotence is off, since a repeated event counts once anyway.
    producer = kafka.new_producer(settings, enable_idempotence=False, compression_type="lz4")
    async with kafka.started(producer, settings), api_of(settings) as api:
        async with kafka.Topics.open(settings) as topics:
            await topics.create_missing(settings.source_topics)
        puller = Puller(settings, api, producer, import_history)
        puller.hold_alerts()
        yield puller


async def pull_once(settings: Settings, import_history: ImportHistory) -> str:
    async with _started(settings, import_history) as puller:
        return await puller.pull()


async def serve(settings: Settings, import_history: ImportHistory) -> None:
    """An outage of Kafka or Redis ends this. It is safe to call again, since the cursor says where to go on."""
    async with _started(settings, import_history) as puller:
        with serving_probes(settings, DEFAULT_PORT, puller.metrics.registry, lambda: puller.failure):
            await run_until_stopped([puller.follow()])

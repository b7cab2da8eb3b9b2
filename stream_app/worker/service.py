"""The worker: a Faust agent, and beside it the clock, the timers and the outbox."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, TypeVar

import torch

from churn_io import kafka
from churn_io.monitor.transaction import Receipt
from churn_io.probes import serving_probes
from churn_io.process import run_until_stopped, tune_memory_for_batches, with_retries
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.control import HOLDS
from churn_io.store.customers import MayEvict, OffsetGap, StateLost
from stream_app.worker import dead_letters
from stream_app.worker.clock import Clock
from stream_app.worker.engine import Engine
from stream_app.worker.fetches import Fetch, FetchingApp, WholeFetch
from stream_app.worker.metrics import Metrics
from stream_app.worker.publisher import Publisher
from stream_app.worker.survey import sample_risks
from stream_app.worker.timers import CHECKS_AT_ONCE, Sweep

log = logging.getLogger(__name__)

T = TypeVar("T")

DEFAULT_PORT = 9464
BUSY_TICK_SECONDS = 0.1
IDLE_TICK_SECONDS = 1.0
DRAIN_SECONDS = 5.0
PROGRESS_SECONDS = 5.0
CENSUS_SECONDS, SURVEY_SECONDS = 5.0, 60.0


class Worker:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        clock: Clock,
        publisher: Publisher,
        rejects: dead_letters.DeadLetters,
    ) -> None:
        self._store, self._clock, self._publisher, self._rejects = store, clock, publisher, rejects
        self.metrics = Metrics()
        self._engine, self._sweep = Engine(store, clock, settings), Sweep(store)
        self._thread = ThreadPoolExecutor(1, "engine", initializer=torch.set_num_threads, initargs=(1,))
        self._news, self._ticked = asyncio.Event(), asyncio.Event()
        self._failure: asyncio.Future[None] = asyncio.Future()
        self._applied_at = -PROGRESS_SECONDS
        self._app = FetchingApp(settings)
        self._app.agent(self._app.topic(*settings.source_topics, schema=WholeFetch()), name="score")(self._agent)

    async def _agent(self, fetches: AsyncIterable[Fetch]) -> None:
        async for fetch in fetches:
            if fetch.ended.done():
                continue
            fetch.taken = True
            try:
                await self._handle(fetch)
            except Exception as error:
                # Faust would restart the agent and move on past these events. End the process instead.
                self._failure.set_exception(error)

    async def _handle(self, fetch: Fetch) -> None:
        started = time.perf_counter()
        # 1. Decode. What is not an event is safe in the dead-letter topic before its offset counts.
        events, rejected = await self._compute(self._engine.decode, fetch.records)
        if rejected:
            await self._rejects.send(rejected)
        try:
            # 2. Load the customers, step the network, and commit states, timers, alerts and offsets.
            receipt = await self._compute(self._engine.apply, events, fetch.spans)
        except OffsetGap:
            applied = await self._compute(self._store.control.applied)
            log.warning("Redis has applied less than this worker has read; reading the difference again")
            self.metrics.rewinds.inc()
            fetch.rewind({partition: applied.offsets.get(partition, 0) for partition in fetch.spans})
            return
        # 3. Only now acknowledge.
        fetch.acknowledge()
        self._follow(receipt)
        if fetch.records:
            self.metrics.count_batch(fetch.records, rejected, time.perf_counter() - started)
            self._applied_at = time.monotonic()
            self._news.set()

    async def _keep_time(self) -> None:
        while True:
            self._news.clear()
            await with_retries(self._clock.tick)
            self._ticked.set()
            self.metrics.show(self._clock)
            await asyncio.sleep(BUSY_TICK_SECONDS)
            if not self._clock.behind:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._news.wait(), IDLE_TICK_SECONDS - BUSY_TICK_SECONDS)

    async def _check_silence(self) -> None:
        """Each round queues behind the batch in hand, so checks and live events take turns."""
        while True:
            await self._ticked.wait()
            context = await self._compute(self._engine.context)
            due = page = None
            if context.monitoring:
                if context.room:
                    due = await self._compute(self._store.customers.due, context.clock, CHECKS_AT_ONCE)
                page = await self._compute(self._sweep.next_page, self._clock.control)
            for customers in filter(None, (due, page)):
                self._follow(await self._compute(self._engine.check, customers))
            if not due and page is None:
                self._ticked.clear()

    async def _take_stock(self) -> None:
        surveyed = -SURVEY_SECONDS, 0
        while True:
            context = await self._compute(self._engine.context)
            census = await self._compute(self._store.customers.census, context.clock)
            self.metrics.show_census(census, held=bool(self._clock.control.hold))
            if context.monitoring and (time.monotonic() - surveyed[0] > SURVEY_SECONDS or surveyed[1] != context.epoch):
                risks = await self._compute(sample_risks, self._store, context)
                self.metrics.show_model(context.require_model().card, risks)
                surveyed = time.monotonic(), context.epoch
            await asyncio.sleep(CENSUS_SECONDS)

    async def _compute(self, job: Callable[..., T], *arguments: Any) -> T:
        """Run a job on the engine's thread, waiting out any outage or loss of Redis."""
        attempt = partial(asyncio.get_running_loop().run_in_executor, self._thread, job, *arguments)
        while True:
            if not self._clock.fault:
                with contextlib.suppress(StateLost):
                    return await with_retries(attempt)
            log.error("%s", self._clock.fault or StateLost())
            await asyncio.sleep(2 * IDLE_TICK_SECONDS)

    def _follow(self, receipt: Receipt) -> None:
        self.metrics.count(receipt)
        if receipt.wave:
            log.warning("Alerts are held: %s", HOLDS["breaker"])
        if receipt.posted:
            self._publisher.wake()

    async def _run_faust(self) -> None:
        await self._app.start()
        while not (self._app.crashed or self._failure.done()):
            await asyncio.wait([self._failure], timeout=1.0)
        if self._failure.done():
            await self._failure
        raise RuntimeError("Faust has crashed") from self._app.crash_reason

    def blocked_reason(self) -> str | None:
        if self._clock.fault:
            return str(self._clock.fault)
        if not self._app.reading:
            return "joining the consumer group"
        working = self._clock.current or time.monotonic() - self._applied_at < PROGRESS_SECONDS
        return None if working else "behind the topics and getting no further, or cut off from Kafka or Redis"

    async def run(self) -> None:
        await self._clock.tick()
        if not self._clock.fault:
            await self._compute(self._engine.context)
        tune_memory_for_batches()
        try:
            await run_until_stopped(
                [self._run_faust(), self._keep_time(), self._check_silence(), self._take_stock(), self._publisher.run()]
            )
        finally:
            # Whatever is not done by then is still in Kafka or the outbox, for the next worker.
            leaving = [asyncio.create_task(job) for job in (self._app.stop(), self._publisher.drain())]
            await asyncio.wait(leaving, timeout=DRAIN_SECONDS)


async def _prepare(settings: Settings, store: Store, topics: kafka.Topics) -> None:
    if policy := store.redis.eviction_policy():
        raise MayEvict(policy)
    await topics.create_missing(settings.topics)
    if not store.control.read().format:
        # The group has read before, so an empty Redis would make veterans look like newcomers.
        if await topics.committed(settings.group, settings.source_topics) and not store.control.read().format:
            raise StateLost
        store.control.create()
    store.control.adopt_policy(settings.threshold, settings.holdout_share)


async def serve(settings: Settings) -> None:
    store = Store(settings)
    async with AsyncExitStack() as stack:
        topics = await stack.enter_async_context(kafka.Topics.open(settings))
        await _prepare(settings, store, topics)
        alerts, rejects = [
            await stack.enter_async_context(kafka.started(producer, settings))
            for producer in (kafka.new_producer(settings), dead_letters.new_producer(settings))
        ]
        worker = Worker(
            settings,
            store,
            Clock(store, topics, settings),
            Publisher(store.outbox, alerts, settings),
            dead_letters.DeadLetters(rejects, settings),
        )
        stack.enter_context(serving_probes(settings, DEFAULT_PORT, worker.metrics.registry, worker.blocked_reason))
        log.info("Reading %s and %s as group %s", *settings.source_topics, settings.group)
        await worker.run()

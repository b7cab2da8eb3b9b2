"""`deliver`: from the alert topic into the queue, and from the queue to each destination."""

import asyncio
import contextlib
import logging
import random
import time
from email.utils import parsedate_to_datetime
from functools import partial

import aiohttp
from aiokafka.errors import CommitFailedError

from churn_core.alerts.alert import alerts_among
from churn_core.times import HOUR, MINUTE, SECOND
from churn_io import kafka
from churn_io.clock import wall_clock
from churn_io.probes import Instruments, serving_probes
from churn_io.process import run_until_stopped, with_retries
from churn_io.settings import Settings
from stream_app.delivery.queue import Queue, connect
from stream_app.delivery.sinks import Post, Sink, sinks_of

log = logging.getLogger(__name__)

DEFAULT_PORT = 9467
TIMEOUT_SECONDS = 15
LONGEST_RETRY_AFTER = 24 * HOUR


class Metrics(Instruments):
    def __init__(self) -> None:
        super().__init__("churnwatch_delivery")
        self.posts = self.counter("requests_total", "Requests, by how they ended.", "sink", "outcome")
        self.alerts = self.gauge("alerts", "Alerts in each state.", "sink", "state")


def retry_after(header: str | None, now: int) -> int:
    """The wait that a receiver asks for, in seconds or as a date. Zero if it asks for none."""
    try:
        text = (header or "").strip()
        wait = int(text) * SECOND if text.isdecimal() else int(parsedate_to_datetime(text).timestamp() * SECOND) - now
    except ValueError:
        return 0
    return min(max(wait, 0), LONGEST_RETRY_AFTER)


def back_off(failures: int, longest: int) -> int:
    return int(min(SECOND * 2 ** min(failures, 30), longest) * random.uniform(0.75, 1))


class Sender:
    def __init__(self, sink: Sink, queue: Queue, session: aiohttp.ClientSession, metrics: Metrics) -> None:
        self._sink, self._queue, self._session, self._metrics = sink, queue, session, metrics

    async def run(self) -> None:
        failures, tidied_at = 0, -60.0
        while True:
            if time.monotonic() - tidied_at > 10:
                for state, count in self._queue.tidy(wall_clock()).items():
                    self._metrics.alerts.labels(self._sink.name, state).set(count)
                tidied_at = time.monotonic()
            # A receiver that is down is probed with one alert, so that an outage does not park them all.
            items = self._queue.due(wall_clock(), self._sink.most)
            posts = self._sink.posts(items, wall_clock())[: 1 if failures else None] if items else []
            asked = await asyncio.gather(*map(self._post, posts))
            refusals = [wait for wait in asked if wait is not None]
            failures = failures + 1 if posts and len(refusals) == len(posts) else 0 if posts else failures
            pause = back_off(failures - 1, 5 * MINUTE) if failures else self._sink.rest
            await asyncio.sleep(max(pause, *refusals, 0) / SECOND if posts else 0.2)

    async def _post(self, post: Post) -> int | None:
        """None if it was delivered; otherwise the wait that the receiver asked for."""
        status, wait, cause = 200, 0, ""
        if post.body is not None:
            try:
                request = self._session.post(
                    self._sink.url, data=post.body, headers=post.headers, allow_redirects=False
                )
                async with request as response:
                    status, wait = response.status, retry_after(response.headers.get("Retry-After"), wall_clock())
            except (aiohttp.ClientError, TimeoutError) as error:
                # The error's own text may hold the URL, which is a secret.
                status, cause = 0, type(error).__name__
        outcome = "sent" if 200 <= status < 300 else "limited" if status == 429 else "failed"
        self._metrics.posts.labels(self._sink.name, outcome).inc()
        if outcome == "sent":
            self._queue.sent(post.items, wall_clock())
            return None
        log.warning("The %s did not take an alert (%s); it will be tried again", self._sink.name, cause or status)
        if outcome == "failed":
            self._queue.failed(post.items, wall_clock() + back_off(post.items[0].attempts, HOUR))
        return wait


async def _collect(settings: Settings, queues: list[Queue], caught_up: asyncio.Event) -> None:
    async with kafka.Topics.open(settings) as topics:
        await topics.create_missing([settings.alerts_topic])
        partitions = await topics.ends([settings.alerts_topic])
    consumer = kafka.new_consumer(
        settings, settings.alerts_topic, group_id=f"{settings.group}-deliver", session_timeout_ms=10_000
    )
    async with kafka.started(consumer, settings):
        while True:
            fetched = await with_retries(partial(consumer.getmany, timeout_ms=500, max_records=2000))
            alerts = alerts_among(record for records in fetched.values() for record in records)
            for queue in queues:
                queue.add(alerts, wall_clock())
            if fetched:
                # The queue passes over a repeat, so a commit that a rebalance overtakes costs nothing.
                with contextlib.suppress(CommitFailedError):
                    await with_retries(consumer.commit)
            own = {partition: end for partition, end in partitions.items() if partition in consumer.assignment()}
            if not caught_up.is_set() and own and not await kafka.unread(consumer, own):
                caught_up.set()


def queues_of(settings: Settings) -> list[tuple[Sink, Queue]]:
    sinks, database, budget = sinks_of(settings), connect(settings.data_dir), settings.daily_budget
    return [(s, Queue(database, s.name, budget=budget, drops_cleared=bool(budget or s.rest))) for s in sinks]


async def serve(settings: Settings) -> None:
    routes, metrics, caught_up = queues_of(settings), Metrics(), asyncio.Event()

    async def carry(sender: Sender) -> None:
        # The backlog comes in first, so that a budget goes to the best of it.
        await caught_up.wait()
        await sender.run()

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as session:
        senders = [carry(Sender(sink, queue, session, metrics)) for sink, queue in routes]
        with serving_probes(
            settings, DEFAULT_PORT, metrics.registry, lambda: None if caught_up.is_set() else "reading the backlog"
        ):
            await run_until_stopped([_collect(settings, [queue for _, queue in routes], caught_up), *senders])

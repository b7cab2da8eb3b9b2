"""Moves messages from the outbox to their topics, and removes them once the broker has them."""

import asyncio
import contextlib
import time
import zlib
from collections import defaultdict, deque
from functools import partial

from aiokafka import AIOKafkaProducer

from churn_core.alerts.alert import CONTENT_TYPE
from churn_io.clock import wall_clock
from churn_io.process import with_retries
from churn_io.settings import Settings
from churn_io.store.keys import SHARDS
from churn_io.store.outbox import Outbox, OutboxEntry, OutboxMessage

POLL_SECONDS = 1.0
"""Messages that this worker commits go at once. Polling finds those that another process left."""


class Publisher:
    def __init__(self, outbox: Outbox, producer: AIOKafkaProducer, settings: Settings) -> None:
        self._outbox, self._producer = outbox, producer
        self._topics = {
            "alerts": settings.alerts_topic,
            "holdout": settings.holdout_topic,
            "scores": settings.scores_topic,
        }
        self._wanted, self._shards = asyncio.Event(), set[int]()

    def wake(self, shards: set[int]) -> None:
        if shards:
            self._shards |= shards
            self._wanted.set()

    async def run(self) -> None:
        polled_at = -POLL_SECONDS
        while True:
            if time.monotonic() - polled_at >= POLL_SECONDS:
                self._shards, polled_at = set(range(SHARDS)), time.monotonic()
            await self.drain()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await self._wanted.wait()

    async def drain(self) -> None:
        sent: dict[int, list[OutboxEntry]] = {}
        while sent := {shard: [] for shard in self._shards} | sent:
            self._wanted.clear()
            self._shards = set()
            sent = await with_retries(partial(asyncio.to_thread, self._outbox.exchange, sent))
            messages = [message for entries in sent.values() for entry in entries for message in entry.messages]
            await with_retries(partial(self._send, messages))

    async def _send(self, messages: list[OutboxMessage]) -> None:
        routes = {route for route, _, _ in messages}
        counts = {route: len(await self._producer.partitions_for(self._topics[route])) for route in routes}
        by_partition = defaultdict(list)
        for route, key, body in messages:
            # A customer's messages share a partition, as librdkafka's default partitioner would have it.
            by_partition[route, zlib.crc32(key) % counts[route]].append((key, body or None))
        await asyncio.gather(*(self._send_in_order(*place, theirs) for place, theirs in by_partition.items()))

    async def _send_in_order(self, route: str, partition: int, messages: list[tuple[bytes, bytes | None]]) -> None:
        """Whole batches cost a fraction of what `send` does for each message."""
        headers = [] if route == "scores" else [("content-type", CONTENT_TYPE)]
        waiting, now = deque(messages), wall_clock()
        while waiting:
            batch = self._producer.create_batch()
            while waiting and batch.append(timestamp=now, key=waiting[0][0], value=waiting[0][1], headers=headers):
                waiting.popleft()
            await (await self._producer.send_batch(batch, self._topics[route], partition=partition))

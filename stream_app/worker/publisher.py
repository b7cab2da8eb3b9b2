"""Moves messages from the outbox to their topics, and removes them once the broker has them."""

import asyncio
import contextlib
import zlib
from collections import defaultdict, deque
from functools import partial

from aiokafka import AIOKafkaProducer

from churn_core.alerts.alert import CONTENT_TYPE
from churn_io.clock import wall_clock
from churn_io.process import with_retries
from churn_io.settings import Settings
from churn_io.store.keys import SHARDS
from churn_io.store.outbox import Outbox, OutboxMessage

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
        self._wanted = asyncio.Event()

    def wake(self) -> None:
        self._wanted.set()

    async def run(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._wanted.wait(), POLL_SECONDS)
            self._wanted.clear()
            await self.drain()

    async def drain(self) -> None:
        sent: dict[int, list[OutboxMessage]] = {shard: [] for shard in range(SHARDS)}
        while sent := await with_retries(partial(asyncio.to_thread, self._outbox.exchange, sent)):
            await with_retries(partial(self._send, [letter for letters in sent.values() for letter in letters]))

    async def _send(self, letters: list[OutboxMessage]) -> None:
        by_partition = defaultdict(list)
        for route in {letter.route for letter in letters}:
            topic = self._topics[route]
            count = len(await self._producer.partitions_for(topic))
            for letter in letters:
                # A customer's messages share a partition, as librdkafka's default partitioner would have it.
                if letter.route == route:
                    by_partition[topic, zlib.crc32(letter.key) % count].append(letter)
        await asyncio.gather(*(self._send_in_order(*place, theirs) for place, theirs in by_partition.items()))

    async def _send_in_order(self, topic: str, partition: int, letters: list[OutboxMessage]) -> None:
        """Whole batches cost a fraction of what `send` does for each message."""
        headers = [] if letters[0].route == "scores" else [("content-type", CONTENT_TYPE)]
        waiting, now = deque(letters), wall_clock()
        while waiting:
            batch = self._producer.create_batch()
            while waiting and batch.append(
                timestamp=now, key=waiting[0].key, value=waiting[0].body or None, headers=headers
            ):
                waiting.popleft()
            await (await self._producer.send_batch(batch, topic, partition=partition))

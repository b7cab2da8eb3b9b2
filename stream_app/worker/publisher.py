"""What a worker writes to Kafka: alerts and scores from the outbox, and dead letters."""

import asyncio
import contextlib
import time
import zlib
from collections import defaultdict, deque
from functools import partial

from aiokafka import AIOKafkaProducer
from aiokafka.errors import MessageSizeTooLargeError

from churn_core.alerts.alert import CONTENT_TYPE
from churn_io import kafka
from churn_io.clock import wall_clock
from churn_io.process import with_retries
from churn_io.settings import Settings
from churn_io.sources.confluent import SCHEMA_HEADER
from churn_io.sources.topics import Rejected
from churn_io.store.alerts import Outbox, OutboxEntry, OutboxMessage
from churn_io.store.keys import SHARDS

POLL_SECONDS = 1.0
"""Messages that this worker commits go at once. Polling finds those that another process left."""

TRUNCATED_BYTES = 16 * 1024


class Publisher:
    def __init__(self, outbox: Outbox, producer: AIOKafkaProducer, settings: Settings) -> None:
        self._outbox = outbox
        self._producer = producer
        self._topics = {
            "alerts": settings.alerts_topic,
            "holdout": settings.holdout_topic,
            "scores": settings.scores_topic,
        }
        self._wanted = asyncio.Event()
        self._shards = set[int]()

    def wake(self, shards: set[int]) -> None:
        if shards:
            self._shards |= shards
            self._wanted.set()

    async def run(self) -> None:
        polled_at = -POLL_SECONDS
        while True:
            if time.monotonic() - polled_at >= POLL_SECONDS:
                self._shards = set(range(SHARDS))
                polled_at = time.monotonic()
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
        """Send one partition's messages as whole batches, which costs a fraction of sending them one by one."""
        headers = [] if route == "scores" else [("content-type", CONTENT_TYPE)]
        waiting = deque(messages)
        now = wall_clock()
        while waiting:
            batch = self._producer.create_batch()
            while waiting and batch.append(timestamp=now, key=waiting[0][0], value=waiting[0][1], headers=headers):
                waiting.popleft()
            await (await self._producer.send_batch(batch, self._topics[route], partition=partition))


def new_dead_letter_producer(settings: Settings) -> AIOKafkaProducer:
    # A refused message would break an idempotent producer's sequence, and a repeated letter is harmless.
    return kafka.new_producer(
        settings,
        enable_idempotence=False,
        max_batch_size=16 * 1024,
        max_request_size=kafka.LARGEST_DEAD_LETTER,
    )


class DeadLetters:
    def __init__(self, producer: AIOKafkaProducer, settings: Settings) -> None:
        self._producer = producer
        self._topic = settings.dead_letter_topic

    async def send(self, rejected: list[Rejected]) -> None:
        """Send a dead letter for each rejected record, and return once the broker has them all."""
        await asyncio.gather(*(with_retries(partial(self._send, letter)) for letter in rejected))

    async def _send(self, letter: Rejected) -> None:
        source, record, error = letter
        facts = {
            "reason": error.reason,
            "detail": str(error)[:500],
            "topic": source.topic,
            "partition": source.partition,
            "offset": record.offset,
        }
        headers = [(name, str(value).encode(errors="replace")) for name, value in facts.items()]
        headers += [header for header in record.headers if header[0] == SCHEMA_HEADER and len(header[1] or b"") < 64]
        # The producer refuses a message with neither key nor value.
        key = b"" if record.key is None and record.value is None else record.key
        try:
            await self._producer.send_and_wait(self._topic, record.value, key, headers=headers)
        except MessageSizeTooLargeError:
            # The letter is cut short, but its headers still give the topic and offset of the whole message.
            value = (record.value or b"")[:TRUNCATED_BYTES]
            await self._producer.send_and_wait(self._topic, value, headers=[*headers, ("truncated", b"true")])

"""Moves messages from the outbox to their topics, and removes them once the broker has them."""

import asyncio
import contextlib
from functools import partial

from aiokafka import AIOKafkaProducer

from churn_core.alerts.alert import CONTENT_TYPE
from churn_core.process import patiently
from churn_core.settings import Settings
from churn_core.store.keys import SHARDS
from churn_core.store.outbox import Letter, Outbox

POLL_SECONDS = 1.0
"""Messages that this worker commits go at once. Polling finds those that another process left."""


class Publisher:
    def __init__(self, outbox: Outbox, producer: AIOKafkaProducer, settings: Settings) -> None:
        self._outbox, self._producer = outbox, producer
        self._topics = {"alerts": settings.alerts_topic}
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
        sent: dict[int, list[Letter]] = {shard: [] for shard in range(SHARDS)}
        while sent := await patiently(partial(asyncio.to_thread, self._outbox.exchange, sent)):
            await patiently(partial(self._send, [letter for letters in sent.values() for letter in letters]))

    async def _send(self, letters: list[Letter]) -> None:
        headers = [("content-type", CONTENT_TYPE)]
        receipts = [
            await self._producer.send(self._topics[letter.route], letter.body, letter.key, headers=headers)
            for letter in letters
        ]
        await asyncio.gather(*receipts)

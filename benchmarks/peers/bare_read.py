"""aiokafka and msgspec alone: the ceiling for anything built on Faust."""

import asyncio

from benchmarks.peers.meter import Meter
from churn_core.events.message import decode
from churn_io import kafka
from churn_io.settings import load_settings


async def read() -> None:
    settings = load_settings()
    meter = Meter()
    consumer = kafka.new_consumer(settings, *settings.source_topics, group_id=settings.group)
    async with kafka.started(consumer, settings):
        while True:
            for records in (await consumer.getmany(timeout_ms=100, max_records=10_000)).values():
                meter.add(len([decode(record.value) for record in records]))


asyncio.run(read())

"""Looking through the dead letters, and giving them another try."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import BinaryIO

from aiokafka import ConsumerRecord, TopicPartition

from churn_io import kafka
from churn_io.clock import wall_clock
from churn_io.settings import Settings
from churn_io.sources.confluent import SCHEMA_HEADER
from churn_io.sources.topics import TopicReader


@dataclass
class Tally:
    count: int = 0
    readable_now: int = 0
    latest: str = ""


async def _letters(settings: Settings) -> AsyncIterator[ConsumerRecord]:
    async with kafka.Topics.open(settings) as topics:
        ends = await topics.ends([settings.dead_letter_topic])
    async for batch in kafka.read_between(settings, {}, ends):
        for record in batch.records:
            yield record


async def review(settings: Settings, reason: str | None, *, resend: bool, export: BinaryIO | None) -> dict[str, Tally]:
    """Counts the dead letters by reason. Only those that the present settings can read are sent again, so none comes
    straight back."""
    tallies: dict[str, Tally] = {}
    seen = set()
    receipts = set()
    producer = kafka.new_producer(settings)
    reader = TopicReader(settings)
    async with kafka.started(producer, settings):
        async for letter in _letters(settings):
            headers = {name: (value or b"").decode(errors="replace") for name, value in letter.headers}
            why = headers.get("reason", "unknown")
            origin = tuple(headers.get(n) for n in ("topic", "partition", "offset"))
            if reason not in (None, why) or origin in seen:
                continue
            seen.add(origin)
            tally = tallies.setdefault(why, Tally())
            tally.count += 1
            tally.latest = "{}[{}]@{}: {}".format(*origin, headers.get("detail", ""))
            source = TopicPartition(origin[0], 0)
            # These were refused because of what the worker has stored, so reading them here cannot show that they would
            # pass.
            still_refused = why == "too_many_aliases" or (why == "other_currency" and not settings.currency)
            if (
                source.topic in settings.source_topics
                and not still_refused
                and not reader.read({source: [letter]}, wall_clock())[1]
            ):
                tally.readable_now += 1
                if resend:
                    schema = [header for header in letter.headers if header[0] == SCHEMA_HEADER]
                    receipts.add(await producer.send(source.topic, letter.value, letter.key or None, headers=schema))
            if export and letter.value:
                export.write(b" ".join(letter.value.splitlines()) + b"\n")
        await asyncio.gather(*receipts)
    return tallies

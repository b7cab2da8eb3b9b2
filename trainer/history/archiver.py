"""Copies the topics into the archive."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass, field

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaTimeoutError

from churn_core.alerts.alert import Alert, alerts_among
from churn_core.events.log import EventLog
from churn_io import kafka
from churn_io.clock import wall_clock
from churn_io.settings import Settings
from churn_io.sources.topics import TopicReader
from trainer.history.archive import Archive
from trainer.history.parquet_store import locked

log = logging.getLogger(__name__)

RECORDS_PER_FILE = 500_000
STALL_SECONDS = 30


@dataclass
class _Load:
    events: list[EventLog] = field(default_factory=list)
    alerts: list[Alert] = field(default_factory=list)
    records: int = 0


class Archiver:
    """Starts from the archive's own offsets, so each data directory holds a complete copy.

    The consumer group's offsets follow them, for whoever watches lag.
    """

    def __init__(self, archive: Archive, topics: kafka.Topics, settings: Settings) -> None:
        self._archive, self._topics, self._settings = archive, topics, settings
        self._reader = TopicReader(settings)

    async def catch_up(self) -> int:
        """Archive all that the topics hold now, and say how many records that was."""
        settings, archived = self._settings, 0
        partitions = await self._topics.partitions([*settings.source_topics, *settings.alert_topics])
        if not partitions:
            return 0
        consumer = kafka.new_consumer(settings, group_id=f"{settings.group}-trainer", fetch_max_wait_ms=100)
        with contextlib.ExitStack() as stack:
            await asyncio.to_thread(stack.enter_context, locked(self._archive.folder / ".archiving"))
            async with kafka.started(consumer, settings):
                ends = await self._resume(consumer, partitions)
                while await kafka.unread(consumer, ends):
                    # 1. Read. 2. Write the files. 3. Only then move the offsets, ours and the group's.
                    load = await self._read(consumer, ends)
                    offsets = {partition: await consumer.position(partition) for partition in partitions}
                    await asyncio.to_thread(self._write, load, offsets)
                    await consumer.commit(offsets)
                    archived += load.records
        return archived

    async def _resume(self, consumer: AIOKafkaConsumer, partitions: list[TopicPartition]) -> kafka.Offsets:
        consumer.assign(partitions)
        starts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
        offsets = self._archive.offsets()
        for partition, start in starts.items():
            offset = offsets.get(partition, start)
            if offset < start:
                log.error("Offsets %d to %d of %s[%d] left Kafka unarchived", offset, start - 1, *partition)
            # An offset past the end means that the topic was made anew.
            consumer.seek(partition, offset if start <= offset <= ends[partition] else start)
        return dict(ends)

    async def _read(self, consumer: AIOKafkaConsumer, ends: kafka.Offsets) -> _Load:
        load, heard_at = _Load(), time.monotonic()
        while load.records < RECORDS_PER_FILE and await kafka.unread(consumer, ends):
            fetched = await consumer.getmany(timeout_ms=200, max_records=20_000)
            if fetched:
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > STALL_SECONDS:
                raise KafkaTimeoutError("the topics stopped answering")
            load.records += sum(map(len, fetched.values()))
            for partition in [p for p in fetched if p.topic in self._settings.alert_topics]:
                load.alerts += alerts_among(fetched.pop(partition))
            # The worker sends the rejects to the dead-letter topic.
            load.events.append(self._reader.read(fetched, wall_clock())[0])
        return load

    def _write(self, load: _Load, offsets: kafka.Offsets) -> None:
        archive = self._archive
        archive.add_events(EventLog.join(load.events))
        archive.add_alerts(load.alerts)
        archive.set_offsets(archive.offsets() | offsets)
        archive.event_files.compact()
        archive.alert_files.compact()


def archive_now(archive: Archive, settings: Settings) -> None:
    async def catch_up() -> None:
        async with kafka.Topics.open(settings) as topics:
            await Archiver(archive, topics, settings).catch_up()

    asyncio.run(catch_up())

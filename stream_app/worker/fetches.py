"""Makes Faust hand the agent one event per Kafka fetch, where it would spend four tasks on each message.

It relies on private names of Faust and aiokafka, which are pinned for that reason.
"""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import faust
import mode
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.errors import CommitFailedError, IllegalStateError
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from churn_io import kafka
from churn_io.process import with_retries
from churn_io.settings import Settings

MOST_RECORDS = 20_000
"""In a backlog, a larger batch loads each busy customer less often, but takes more memory."""
FETCH_WAIT_MS, GATHER_MS, GATHER_BYTES = 250, 8, 2**18
"""When the topics are idle, the broker answers at the first event.

While events flow it gathers them, to save round trips.
"""
SESSION_SECONDS = 10
REPORT_SECONDS = 3.0
"""How often a fetch lists the quiet partitions too, so that Redis's offsets for them are checked."""

Spans = dict[tuple[str, int], tuple[int, int]]


@dataclass
class Fetch:
    """One fetch's records. The agent ends it with `acknowledge` or `rewind`.

    Records have a key, a value, headers, an offset and a timestamp, but no topic or partition.
    """

    records: dict[TopicPartition, list[ConsumerRecord]]
    spans: Spans
    """The consumer's position before and after the fetch.

    A span also covers transaction markers, which are no records.
    """
    ended: asyncio.Future[Mapping[tuple[str, int], int] | None] = field(default_factory=asyncio.Future)
    taken: bool = False

    def acknowledge(self) -> None:
        self.ended.set_result(None)

    def rewind(self, offsets: Mapping[tuple[str, int], int]) -> None:
        """Read again from these offsets, or from the start of this fetch where that is earlier."""
        self.ended.set_result(offsets)


class WholeFetch(faust.Schema):  # type: ignore[type-arg]
    """Passes a `Fetch` through undecoded."""

    def loads_key(self, app: Any, message: Any, **_: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class _Thread(driver.AIOKafkaConsumerThread):
    """Faust's consumer thread. Its coroutines run on that thread, where positions cannot change under them."""

    logger = driver.logger
    settings: Settings
    _reported_at = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._log_starts: kafka.Offsets = {}
        self._records: dict[TopicPartition, list[ConsumerRecord]] = {}
        self._spans: Spans = {}
        self._reading: asyncio.Task[None] | None = None
        self._arrived = asyncio.Event()
        self._taken = asyncio.Event()

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        return kafka.new_consumer(
            self.settings,
            group_id=self.settings.group,
            partition_assignment_strategy=[RoundRobinPartitionAssignor],
            fetch_max_wait_ms=FETCH_WAIT_MS,
            session_timeout_ms=SESSION_SECONDS * 1000,
            heartbeat_interval_ms=1000,
        )

    async def fetch(self) -> tuple[dict[TopicPartition, list[ConsumerRecord]], Spans]:
        """All that has arrived since the last call. It waits only if nothing has arrived."""
        if self._reading is None:
            self._reading = asyncio.create_task(self._keep_reading())
            self._reading.add_done_callback(lambda _: self._arrived.set())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(REPORT_SECONDS):
                await self._arrived.wait()
        if self._reading.done():
            failed = self._reading
            self._reading = None
            failed.result()
        fetched = (self._records, self._spans)
        self._records = {}
        self._spans = {}
        self._arrived.clear()
        self._taken.set()
        return fetched

    async def _keep_reading(self) -> None:
        """Gather the next batch while the agent works on the last."""
        consumer = self._ensure_consumer()
        loop = asyncio.get_running_loop()
        records: dict[TopicPartition, list[ConsumerRecord]] = {}
        while True:
            if (space := MOST_RECORDS - sum(map(len, self._records.values()))) <= 0:
                self._taken.clear()
                await self._taken.wait()
                continue
            before = self._positions()
            records = await consumer.getmany(timeout_ms=4 * GATHER_MS if records else FETCH_WAIT_MS, max_records=space)
            fetcher = consumer._fetcher
            fetcher._fetch_max_wait_ms, fetcher._fetch_min_bytes = (
                (GATHER_MS, GATHER_BYTES) if records else (FETCH_WAIT_MS, 1)
            )
            report_all = loop.time() - self._reported_at >= REPORT_SECONDS
            self._reported_at = loop.time() if report_all else self._reported_at
            for partition, (end, reset) in self._positions().items():
                was, last_reset = before.get(partition, (end, reset))
                # A reset during the wait has jumped over what retention removed, and the span must not cover that.
                # A rebalance may have moved the position back.
                start = min(
                    was if reset is last_reset else end, end, *(r.offset for r in records.get(partition, [])[:1])
                )
                if start != end or report_all:
                    self._gather(partition, start, end, records.get(partition, []))

    def _gather(self, partition: TopicPartition, start: int, end: int, records: list[ConsumerRecord]) -> None:
        first, reached = self._spans.get(partition, (start, None))
        if reached != start:
            # The records gathered so far do not lead up to these, so drop them. Redis will say if that leaves a gap.
            self._records.pop(partition, None)
            first = 0 if start <= self._log_starts.get(partition, 0) else start
        self._spans[partition] = first, end
        if records:
            self._records.setdefault(partition, []).extend(records)
        self._arrived.set()

    async def stop(self) -> None:
        # As in `_Consumer.on_stop`, a crash may have closed the loop.
        with contextlib.suppress(RuntimeError):
            await super().stop()

    async def raise_any_group_error(self) -> None:
        """A consumer that was refused its group raises that only from a fetch, and fetches only once it has joined."""
        self._ensure_consumer()._coordinator.check_errors()

    async def stop_reading(self) -> None:
        if self._reading is not None:
            reading = self._reading
            self._reading = None
            reading.cancel()
            await asyncio.wait([reading])

    async def rewind(self, offsets: Mapping[tuple[str, int], int]) -> None:
        consumer = self._ensure_consumer()
        await self.stop_reading()
        starts = await consumer.beginning_offsets([TopicPartition(*partition) for partition in offsets])
        self._log_starts.update(starts)
        for partition, start in starts.items():
            self._records.pop(partition, None)
            self._spans.pop(partition, None)
            if partition in consumer.assignment():
                consumer.seek(partition, max(offsets[partition], start))

    def _positions(self) -> dict[TopicPartition, tuple[int, object]]:
        """Each partition's position, with an object that aiokafka replaces whenever it resets that position."""
        subscription = self._ensure_consumer()._subscription.subscription
        assignment = subscription.assignment if subscription else None
        states = {tp: assignment.state_value(tp) for tp in assignment.tps} if assignment else {}
        return {tp: (state.position, state._position_fut) for tp, state in states.items() if state.has_valid_position}

    async def _commit(self, offsets: Mapping[TP, int]) -> bool:
        """Commit offsets. Faust would crash if a rebalance overtook the commit, but that only costs a redelivery."""
        try:
            await self._ensure_consumer().commit({TopicPartition(*tp): at for tp, at in offsets.items()})
        except (CommitFailedError, IllegalStateError):
            return False
        return True


class _Consumer(driver.Consumer):
    settings: Settings
    _thread: _Thread

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._applied: dict[TP, int] = {}
        super().__init__(*args, **kwargs)

    def _new_consumer_thread(self) -> _Thread:
        thread = _Thread(self, loop=self.loop, beacon=self.beacon)
        thread.settings = self.settings
        return thread

    async def _drain_messages(self, fetcher: Any) -> None:
        while not (self.should_stop or fetcher.should_stop):
            if not self.flow_active or self.app.rebalancing or not self._active_partitions:
                await self._thread.call_thread(self._thread.raise_any_group_error)
                await self.sleep(0.05)
                continue
            fetch = Fetch(*await self._thread.call_thread(self._thread.fetch))
            if not fetch.spans:
                continue
            applied = await self._hand_over(fetch)
            if applied is None:
                self._applied.update({TP(*partition): end for partition, (_, end) in fetch.spans.items()})
            else:
                targets = {p: min(applied.get(p, start), start) for p, (start, _) in fetch.spans.items()}
                await with_retries(partial(self._thread.call_thread, self._thread.rewind, targets))

    async def _hand_over(self, fetch: Fetch) -> Mapping[tuple[str, int], int] | None:
        tp = TP(*next(iter(fetch.spans)))
        payload: Any = fetch
        message = ConsumerMessage(
            *tp, 0, 0.0, 0, None, None, payload, None, 0, 0, tp, generation_id=self.app.consumer_generation_id
        )
        if self.flow_active and tp in self._active_partitions:
            await self.callback(message)
            await asyncio.wait([fetch.ended], timeout=1.0)
        if not fetch.taken:
            # The stream drops what was queued before a rebalance.
            fetch.rewind({})
        return await fetch.ended

    async def on_stop(self) -> None:
        # After a crash the thread may have ended, and closed its loop.
        with contextlib.suppress(RuntimeError):
            await self._thread.call_thread(self._thread.stop_reading)
        await super().on_stop()

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self._applied.clear()
        await super().on_partitions_assigned(assigned, generation_id)

    def _filter_tps_with_pending_acks(self, topics: Any = None) -> Iterator[TP]:
        return iter(list(self._applied))

    def _new_offset(self, tp: TP) -> int | None:
        return self._applied.get(tp) or None

    # Faust's bookkeeping for single messages has nothing to count.

    def track_message(self, message: Any) -> None:
        return

    def ack(self, message: Any) -> bool:
        return True

    def on_buffer_full(self, tp: TP) -> None:
        return

    def verify_event_path(self, now: float, tp: TP) -> None:
        return


class _Boot(BootStrategy):
    enable_kafka_producer = False

    def tables(self) -> list[Any]:
        return []


class FetchingApp(faust.App):
    """A Faust app with no web server, topics or producer of its own, whose agents receive `Fetch`es."""

    BootStrategy = _Boot
    logger = driver.logger

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            settings.group,
            broker=[f"kafka://{broker}" for broker in kafka.connection(settings)["bootstrap_servers"]],
            store="memory://",
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            broker_commit_interval=1.0,
            broker_session_timeout=SESSION_SECONDS,
            stream_buffer_maxsize=1,
            agent_supervisor=mode.CrashingSupervisor,
            loop=asyncio.get_running_loop(),
        )
        self.finalize()
        # aiokafka would copy each record into a larger object, which costs more than reading it from the wire.
        PartitionRecords._consumer_record = staticmethod(lambda _, record: record)
        PartitionRecords.__iter__ = lambda records: records._records_iterator
        self.transport.Consumer = type("Consumer", (_Consumer,), {"settings": settings})  # type: ignore[misc]

    def _create_directories(self) -> None:
        """Faust keeps nothing on disk for us."""

    # On a rebalance Faust would halt the agent and recover its tables. We have none, and a batch from a
    # partition that has moved on is harmless, since Redis refuses what conflicts or leaves a gap.

    async def on_start(self) -> None:
        await super().on_start()
        self.tables._tables_registered.set()  # type: ignore[attr-defined]

    async def on_started(self) -> None:
        self.flow_control.resume()
        await self._fetcher.start()

    async def _on_partitions_revoked(self, revoked: set[TP]) -> None:
        return

    async def _on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        await self.topics.on_partitions_assigned(assigned)
        self.loop.call_soon(self.on_rebalance_end)

    @property
    def reading(self) -> bool:
        """Whether this process is a settled member of the group."""
        return self.rebalancing_count > 0 and not self.rebalancing

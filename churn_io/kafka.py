"""Reaching Kafka. Every client is built here, so that they all connect alike."""

import asyncio
import logging
import ssl
import time
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.protocol.metadata import MetadataRequest

from churn_core.errors import UserError
from churn_io.kafka_tokens import tokens_for
from churn_io.missing_rights import MissingRights
from churn_io.settings import Settings

log = logging.getLogger(__name__)

LARGEST_DEAD_LETTER = 8 * 2**20
"""The most that Confluent Cloud and MSK Serverless let a topic take."""
_METADATA_AGE_SECONDS = 1.0
_ALL_METADATA_AGE_MS = 24 * 3600 * 1000
STALL_SECONDS = 30
_CLOSING_SECONDS = 0.5
_REFUSALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)

Client = TypeVar("Client", AIOKafkaConsumer, AIOKafkaProducer, AIOKafkaAdminClient)
Offsets = dict[tuple[str, int], int]


class KafkaUnreachable(UserError):
    def __init__(self, settings: Settings) -> None:
        # The client reports a refused login or certificate just as it does a broker that is down.
        options = connection(settings)
        secured = options["security_protocol"] != "PLAINTEXT"
        advice = (
            "Check that it is up, the KAFKA_ login, and the certificate."
            if secured
            else "Start it, or set CHURNWATCH_KAFKA_BROKERS."
        )
        if tokens := options.get("sasl_oauth_token_provider"):
            advice = tokens.trouble or advice
        super().__init__(f"Cannot reach Kafka at {settings.kafka_brokers}. {advice}")


def connection(settings: Settings) -> dict[str, Any]:
    brokers = [broker.strip() for broker in settings.kafka_brokers.split(",")]
    options: dict[str, Any] = {"bootstrap_servers": brokers, "client_id": settings.group, "request_timeout_ms": 20_000}
    login = settings.kafka_username or settings.kafka_aws_region
    implied = any((login, settings.kafka_ca_file, settings.kafka_cert_file))
    if tls := implied if settings.kafka_tls is None else settings.kafka_tls:
        try:
            options["ssl_context"] = context = ssl.create_default_context(cafile=settings.kafka_ca_file)
            if settings.kafka_cert_file:
                context.load_cert_chain(settings.kafka_cert_file)
        except ssl.SSLError as error:
            raise UserError(f"KAFKA_CA_FILE or KAFKA_CERT_FILE is not usable PEM: {error.reason}.") from None
    if settings.kafka_token_url or settings.kafka_aws_region:
        options["sasl_mechanism"], options["sasl_oauth_token_provider"] = "OAUTHBEARER", tokens_for(settings)
    elif settings.kafka_password:
        options["sasl_mechanism"], options["sasl_plain_username"] = (
            settings.kafka_sasl_mechanism,
            settings.kafka_username,
        )
        options["sasl_plain_password"] = settings.kafka_password.get_secret_value()
    return options | {"security_protocol": "SASL_" * ("sasl_mechanism" in options) + ("SSL" if tls else "PLAINTEXT")}


async def unread(consumer: AIOKafkaConsumer, ends: Offsets) -> bool:
    for partition, end in ends.items():
        if await consumer.position(partition) < end:
            return True
    return False


def new_consumer(settings: Settings, *topics: str, **options: Any) -> AIOKafkaConsumer:
    """A consumer that sees no aborted transaction, and commits only when told to."""
    defaults = {
        "isolation_level": "read_committed",
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
    }
    return AIOKafkaConsumer(*topics, **connection(settings), **{**defaults, "metadata_max_age_ms": 10_000, **options})


async def read_between(settings: Settings, starts: Offsets, ends: Offsets) -> AsyncIterator[list[ConsumerRecord]]:
    """The records up to these ends, a fetch at a time. A partition with no start is read from its beginning."""
    if not (ends := {TopicPartition(*p): end for p, end in ends.items() if starts.get(p, 0) != end}):
        return
    async with started(new_consumer(settings, fetch_max_wait_ms=20), settings) as consumer:
        consumer.assign(list(ends))
        for partition in ends.keys() & starts.keys():
            consumer.seek(partition, starts[partition])
        heard_at = time.monotonic()
        while await unread(consumer, ends):
            if fetched := await consumer.getmany(timeout_ms=100):
                yield [record for records in fetched.values() for record in records]
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > STALL_SECONDS:
                raise errors.KafkaTimeoutError("the topics stopped answering")


def new_producer(settings: Settings, **options: Any) -> AIOKafkaProducer:
    defaults = {"enable_idempotence": True, "acks": "all", "max_batch_size": 256 * 1024}
    return AIOKafkaProducer(**connection(settings), **{**defaults, **options})


def new_admin(settings: Settings) -> AIOKafkaAdminClient:
    return AIOKafkaAdminClient(**connection(settings), metadata_max_age_ms=_ALL_METADATA_AGE_MS)


def new_topic(name: str, settings: Settings) -> NewTopic:
    configs = {
        settings.dead_letter_topic: {"max.message.bytes": str(LARGEST_DEAD_LETTER)},
        settings.scores_topic: {"cleanup.policy": "compact"},
        settings.erasures_topic: {"cleanup.policy": "compact"},
    }.get(name, {})
    topic = NewTopic(name, settings.partitions, 1, topic_configs=configs)
    # This asks for the broker's default, but the constructor refuses it.
    topic.replication_factor = -1
    return topic


def missing_to_create(topic_errors: Iterable[tuple[Any, ...]]) -> list[str]:
    refused = (name for name, code, *_ in topic_errors if errors.for_code(code) in _REFUSALS)
    return [f"Create on topic {name} (or create it yourself)" for name in refused]


def is_refusal(error: BaseException | None) -> bool:
    """Whether a missing right is behind an error."""
    return error is not None and (isinstance(error, _REFUSALS) or is_refusal(error.__cause__))


def _rights_refused(error: Exception, client: object) -> list[str]:
    """The broker names only the topic or the group. The kind of client tells what was tried."""
    if isinstance(error, errors.ClusterAuthorizationFailedError):
        return ["Write on the topics that this sends to (and before Kafka 2.8, IdempotentWrite on the cluster)"]
    named = error.args[0] if error.args else getattr(client, "_group_id", "")
    operation = "Write" if isinstance(client, AIOKafkaProducer) else "Read"
    resource = "group" if isinstance(error, errors.GroupAuthorizationFailedError) else "topic"
    return [f"{operation} on {resource} {name}" for name in (sorted(named) if isinstance(named, set) else [named])]


@asynccontextmanager
async def started(client: Client, settings: Settings) -> AsyncIterator[Client]:
    try:
        try:
            await client.start()
        except errors.KafkaConnectionError:
            raise KafkaUnreachable(settings) from None
        # The client takes a refused token for a login, and the broker's next refusal for an empty cluster.
        if isinstance(client, AIOKafkaAdminClient) and not client._client.cluster.brokers():
            raise KafkaUnreachable(settings)
        yield client
    except _REFUSALS as error:
        raise MissingRights("Kafka", _rights_refused(error, client)) from error
    finally:
        # With the broker down, a producer would wait for ever to flush.
        with suppress(TimeoutError):
            closing = client.close() if isinstance(client, AIOKafkaAdminClient) else client.stop()
            await asyncio.wait_for(closing, _CLOSING_SECONDS)


class Topics:
    """Facts about topics. Its ends are true ends: an open transaction hides nothing behind it."""

    def __init__(self, settings: Settings, admin: AIOKafkaAdminClient, reader: AIOKafkaConsumer) -> None:
        self._settings, self._admin, self._reader = settings, admin, reader
        self._known: dict[tuple[str, ...], tuple[float, dict[str, int]]] = {}

    @staticmethod
    @asynccontextmanager
    async def open(settings: Settings) -> AsyncIterator["Topics"]:
        async with (
            started(new_admin(settings), settings) as admin,
            started(new_consumer(settings, isolation_level="read_uncommitted"), settings) as reader,
        ):
            yield Topics(settings, admin, reader)

    async def create_missing(self, names: Collection[str]) -> None:
        wanted = [new_topic(name, self._settings) for name, count in (await self._describe(names)).items() if not count]
        if not wanted:
            return
        outcomes = (await self._admin.create_topics(wanted)).topic_errors
        if missing := missing_to_create(outcomes):
            raise MissingRights("Kafka", missing)
        for name, code, *detail in outcomes:
            if code == 0:
                log.info("Created topic %s", name)
            elif code != errors.TopicAlreadyExistsError.errno:
                cause = detail[0] if detail and detail[0] else errors.for_code(code).message
                raise UserError(f"Kafka would not create topic {name}: {cause} Create it yourself.")
        # Brokers hear of a new topic a moment after the controller has made it.
        deadline = time.monotonic() + STALL_SECONDS
        while not all((await self._describe(names)).values()):
            if time.monotonic() > deadline:
                raise errors.KafkaTimeoutError("a new topic has not appeared")
            await asyncio.sleep(0.05)

    async def delete(self, names: Iterable[str]) -> None:
        await self._admin.delete_topics(list(names))

    async def partitions(self, names: Collection[str]) -> list[TopicPartition]:
        """A topic that does not exist has none."""
        described_at, counts = self._known.get(tuple(names), (0.0, {}))
        if time.monotonic() - described_at > _METADATA_AGE_SECONDS or not all(counts.values()):
            _, counts = self._known[tuple(names)] = time.monotonic(), await self._describe(names)
        return [TopicPartition(name, index) for name in names for index in range(counts[name])]

    async def _describe(self, names: Collection[str]) -> dict[str, int]:
        # The client's own `describe_topics` would let the broker create them, with the broker's defaults.
        reply = await self._admin._send_request(MetadataRequest(list(names), allow_auto_topic_creation=False))
        topics = reply.to_object()["topics"]
        if hidden := [topic["topic"] for topic in topics if errors.for_code(topic["error_code"]) in _REFUSALS]:
            raise MissingRights("Kafka", [f"Describe on topic {name}" for name in sorted(hidden)])
        return {topic["topic"]: len(topic["partitions"]) for topic in topics}

    async def ends(self, names: Collection[str]) -> Offsets:
        partitions = await self.partitions(names)
        return dict(await self._reader.end_offsets(partitions)) if partitions else {}

    async def starts(self, names: Collection[str]) -> Offsets:
        partitions = await self.partitions(names)
        return dict(await self._reader.beginning_offsets(partitions)) if partitions else {}

    async def committed(self, group: str, names: Collection[str]) -> Offsets:
        partitions = await self.partitions(names)
        async with started(new_consumer(self._settings, group_id=group), self._settings) as member:
            try:
                offsets = {partition: await member.committed(partition) for partition in partitions}
            except errors.GroupAuthorizationFailedError:
                raise MissingRights("Kafka", [f"Describe on group {group}"]) from None
        return {partition: offset for partition, offset in offsets.items() if offset}

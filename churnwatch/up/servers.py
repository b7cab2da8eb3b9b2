"""The Kafka and the Redis of one DATA_DIR. Both listen only on loopback, and both ask for a generated password."""

import asyncio
import base64
import logging
import os
import re
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from churn_core.errors import UserError
from churn_core.progress import Progress
from churn_io import kafka
from churn_io.disk import write_whole
from churn_io.process import NotYet, with_retries
from churn_io.settings import SERVERS_FILE, Settings, as_given, read_saved, save_settings, secret_text
from churn_io.store import Store
from churn_io.store.connection import is_outage
from churnwatch.up.processes import Child, free_port
from churnwatch.up.programs import Programs, find_programs
from churnwatch.up.supervisor import Supervisor

logger = logging.getLogger(__name__)

USER = "churnwatch"
_TOKENS = "console_token", "console_team_token"

_UNREADABLE_FILES = re.compile(
    "Bad file format|Unexpected end of file|Can't handle RDB format version|Error reading the RDB base file"
    "|Wrong signature|Wrong RDB checksum|RDB CRC error|Short read|Internal error in RDB reading"
    "|AOF MANIFEST FILE ERROR|The append log file .* doesn't exist|Unknown command .* reading the append only file"
)
"""What Redis says as it ends, if its files are damaged or are from a later version."""

_JAVA_OPTIONS = ("-Xms32m", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")
_KAFKA_PROPERTIES = """\
process.roles=broker,controller
node.id=1
log.dirs=../kafka
listeners=BROKER://{address},CONTROLLER://127.0.0.1:{controller_port}
advertised.listeners=BROKER://{address}
controller.quorum.voters=1@127.0.0.1:{controller_port}
controller.listener.names=CONTROLLER
inter.broker.listener.name=BROKER
listener.security.protocol.map=BROKER:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
sasl.enabled.mechanisms=PLAIN
sasl.mechanism.inter.broker.protocol=PLAIN
sasl.mechanism.controller.protocol=PLAIN
listener.name.broker.plain.sasl.jaas.config={login}
listener.name.controller.plain.sasl.jaas.config={login}
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
# There is no second broker, so a message is on the disk before it is acknowledged.
log.flush.interval.messages=1
# The archive keeps the history. A topic keeps a week, and 2 GB at most.
log.roll.hours=24
log.segment.bytes=67108864
log.retention.bytes=2147483648
log.index.size.max.bytes=1048576
log.cleaner.dedupe.buffer.size=8388608
offsets.topic.segment.bytes=1048576
metadata.max.idle.interval.ms=0
metadata.max.retention.bytes=16777216
# After a long stop, the services get an hour to read what they had not, and their offsets are kept for a year.
log.initial.task.delay.ms=3600000
offsets.retention.minutes=525600
"""
_REDIS_CONFIGURATION = """\
bind 127.0.0.1
port {port}
requirepass {password}
dir ../redis
save ""
appendonly yes
maxmemory-policy noeviction
"""


@contextmanager
def own_servers(settings: Settings, progress: Progress) -> Iterator[tuple[Supervisor, Settings]]:
    """Run the servers of DATA_DIR. Gives their supervisor, and the settings that reach them."""
    folder = settings.data_dir.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    with Supervisor(folder) as supervisor:
        programs = find_programs(settings, progress)
        progress("Starting Kafka and Redis", 0, 1)
        save_settings(folder, addresses := _addresses(folder), SERVERS_FILE)
        given = {name: value for name, value in as_given(settings).items() if not name.startswith("kafka_")}
        tokens = {name: given[name] for name in _TOKENS if name in given}
        own = Settings.only(**{"partitions": 1} | given | addresses | tokens | {"data_dir": folder})
        servers = _start_redis(supervisor, programs, own), _start_kafka(supervisor, programs, own)
        try:
            asyncio.run(_until_they_answer(own, servers))
        except UserError:
            if not _UNREADABLE_FILES.search(servers[0].log.read_text(errors="replace")):
                raise
            logger.warning("Redis cannot read its files, so it starts empty and is filled from the archive")
            supervisor.drop("redis")
            shutil.rmtree(folder / "redis")
            asyncio.run(_until_they_answer(own, (_start_redis(supervisor, programs, own), servers[1])))
        progress("Starting Kafka and Redis", 1, 1)
        yield supervisor, own


def _addresses(folder: Path) -> dict[str, str]:
    """The passwords are made once. The ports stay too, unless another program has taken one."""
    stored = read_saved(folder, SERVERS_FILE)
    redis = urlsplit(stored.get("redis_url", ""))
    kafka_port = urlsplit("//" + stored.get("kafka_brokers", "")).port
    return {
        "kafka_brokers": f"127.0.0.1:{free_port(kafka_port or 0)}",
        "kafka_username": USER,
        "kafka_password": stored.get("kafka_password") or secrets.token_hex(24),
        "kafka_tls": "false",
        "redis_url": f"redis://:{redis.password or secrets.token_hex(24)}@127.0.0.1:{free_port(redis.port or 0)}/0",
        **{name: stored.get(name) or secrets.token_urlsafe(24) for name in _TOKENS},
    }


def _configure(file: Path, text: str) -> str:
    """A server's password is in a file, since anyone on the machine can read a command line.

    The servers run in the folder of the logs, so their paths are relative to it, and no path needs quoting.
    """
    write_whole(file, text.encode(), mode=0o600)
    return str(file)


def _start_redis(supervisor: Supervisor, programs: Programs, settings: Settings) -> Child:
    url = urlsplit(settings.redis_url.get_secret_value())
    (settings.data_dir / "redis").mkdir(exist_ok=True)
    file = _configure(
        settings.data_dir / "redis.conf", _REDIS_CONFIGURATION.format(port=url.port, password=url.password)
    )
    # The log is searched if Redis ends, so it must hold nothing from an earlier start.
    if (log := settings.data_dir / "logs" / "redis.log").exists():
        log.replace(log.with_suffix(".earlier.log"))
    # Redis 8 ends if the environment names a locale that is not installed.
    return supervisor.keep("redis", [programs.redis_server, file], os.environ | {"LC_ALL": "C"}, is_server=True)


def _start_kafka(supervisor: Supervisor, programs: Programs, settings: Settings) -> Child:
    folder = settings.data_dir
    password = secret_text(settings.kafka_password)
    login = "org.apache.kafka.common.security.plain.PlainLoginModule required "
    login += f'username="{USER}" password="{password}" user_{USER}="{password}";'
    properties = _KAFKA_PROPERTIES.format(address=settings.kafka_brokers, controller_port=free_port(), login=login)
    file = _configure(folder / "kafka.properties", properties)
    java = [programs.java, *_JAVA_OPTIONS, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", programs.class_path]
    if not (folder / "kafka" / "meta.properties").exists():
        cluster = base64.urlsafe_b64encode(b"cw" + secrets.token_bytes(14)).decode().rstrip("=")
        command = [*java, "kafka.tools.StorageTool", "format", "--cluster-id", cluster, "--config", file]
        result = subprocess.run(command, cwd=folder / "logs", capture_output=True, text=True, check=False)
        if result.returncode:
            raise UserError(f"Kafka could not prepare {folder / 'kafka'}: {(result.stdout + result.stderr)[-500:]}")
    return supervisor.keep("kafka", [*java, "kafka.Kafka", file], is_server=True)


async def _until_they_answer(settings: Settings, servers: tuple[Child, ...]) -> None:
    """There is no limit on the wait, since a large Redis may load for minutes. A server that ends stops it."""

    async def attempt() -> None:
        for server in servers:
            server.require_running()
        try:
            Store(settings).control.read()
            async with kafka.Topics.open(settings) as topics:
                await topics.create_missing(settings.topics)
        except Exception as error:
            raise NotYet if is_outage(error) or isinstance(error, kafka.KafkaUnreachable) else error from None

    await with_retries(attempt)

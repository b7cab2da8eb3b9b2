"""What the demo runs on: a Kafka and a Redis, and child processes on loopback that end when we do."""

import asyncio
import json
import logging
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from churn_core.errors import UserError
from churn_core.times import NEVER
from churn_io import kafka
from churn_io.customers.opening import open_store
from churn_io.settings import PREFIX, Settings
from churnwatch.demo.journey import require_extra

STOP_SECONDS = 10
START_SECONDS = 60

CARRIED_OVER = ("threshold", "holdout_share", "currency", "churn", "horizon", "cell", "units", "layers", "device")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[bytes]
    log: Path

    def require_running(self) -> None:
        if self.process.poll() is not None:
            last_words = "\n".join(self.log.read_text(errors="replace").splitlines()[-20:])
            raise UserError(f"The {self.log.stem} process has ended. Its last words:\n{last_words}")

    def await_port(self, port: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            self.require_running()
            try:
                socket.create_connection(("127.0.0.1", port), 1).close()
                return
            except OSError:
                if time.monotonic() > deadline:
                    raise UserError(f"The {self.log.stem} process did not start in {START_SECONDS} s.") from None
                time.sleep(0.05)


@contextmanager
def running(command: Sequence[str], log: Path, env: Mapping[str, str] | None = None) -> Iterator[Child]:
    """The child has a session of its own, so Ctrl-C reaches only us, and we stop things in order."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=log.parent, env=env,
            start_new_session=True,
        )  # fmt: skip
    try:
        yield Child(process, log)
    finally:
        try:
            process.terminate()
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            pass
        finally:
            process.kill()
            process.wait()


@contextmanager
def private_redis(folder: Path, port: int, *options: str) -> Iterator[Child]:
    server = shutil.which("redis-server")
    if server is None:
        raise UserError("redis-server is not on PATH. Install Redis 7 or later with apt, brew or conda.")
    command = [server, "--bind", "127.0.0.1", "--port", str(port), "--save", "", *options]
    with running(command, folder / "redis.log") as child:
        child.await_port(port)
        yield child


def churnwatch_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "churnwatch", *map(str, arguments)]


def environment_for(settings: Settings) -> dict[str, str]:
    """Our environment, with exactly these settings in it."""
    env = {name: value for name, value in os.environ.items() if not name.upper().startswith(PREFIX)}
    for name in settings.model_fields_set:
        value = getattr(settings, name)
        if isinstance(value, SecretStr):
            value = value.get_secret_value()
        if value is not None:
            env[PREFIX + name.upper()] = json.dumps(value) if isinstance(value, dict | list) else str(value)
    return env


@contextmanager
def private_services(settings: Settings, folder: Path) -> Iterator[Settings]:
    """A Redis of our own, and the Kafka cluster that is built into librdkafka."""
    require_extra("confluent_kafka")
    from confluent_kafka import Producer

    quiet = logging.getLogger("librdkafka")
    broker = Producer({"test.mock.num.brokers": 1, "log_level": 0}, logger=quiet)
    (node,) = broker.list_topics(timeout=10).brokers.values()
    port = free_port()
    # Built from the defaults, so that no configured address or password can reach the demo.
    demo_settings = Settings.model_construct(
        kafka_brokers=f"{node.host}:{node.port}",
        redis_url=SecretStr(f"redis://127.0.0.1:{port}/0"),
        data_dir=folder / "data",
        **{name: getattr(settings, name) for name in CARRIED_OVER},
    )
    for topic in demo_settings.topics:
        # This cluster has no CreateTopics: a topic appears when it is first asked about.
        broker.list_topics(topic, timeout=10)
    with private_redis(folder, port):
        yield demo_settings


@contextmanager
def configured_services(settings: Settings, folder: Path) -> Iterator[Settings]:
    """The configured services, under a group and topics that nothing else uses."""
    group = f"churnwatch-demo-{secrets.token_hex(3)}"
    topics = {name: f"{group}.{getattr(settings, name)}" for name in Settings.model_fields if name.endswith("_topic")}
    no_notices: dict[str, Any] = {"slack_url": None, "webhook_url": None, "destinations": {}}
    demo_settings = settings.model_copy(update={"group": group, "data_dir": folder / "data", **topics, **no_notices})
    redis = open_store(demo_settings).redis.client

    async def change_topics(*, create: bool) -> None:
        async with kafka.Topics.open(demo_settings) as known:
            await (known.create_missing if create else known.delete)(demo_settings.topics)

    asyncio.run(change_topics(create=True))
    try:
        yield demo_settings
    finally:
        for key in redis.scan_iter(f"{group}:*", count=1000):
            redis.delete(key)
        asyncio.run(change_topics(create=False))


@contextmanager
def own_services(settings: Settings, folder: Path) -> Iterator[Settings]:
    """The configured installation itself, which keeps what it is fed."""
    if open_store(settings).customers.census(NEVER).customers:
        raise UserError("This installation has customers already. --feed is only for an empty one.")
    yield settings

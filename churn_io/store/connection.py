"""Reaching Redis, and running our Lua scripts on it."""

import hashlib
from collections.abc import Sequence
from importlib import resources
from typing import Any
from urllib.parse import urlsplit

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.retry import Retry

from churn_core.errors import UserError

Command = Sequence[Any]

OUTAGES = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.OutOfMemoryError,
    exceptions.ClusterError,
    exceptions.TryAgainError,
    exceptions.RedisClusterException,
)
"""Errors that waiting may cure."""


class Script:
    def __init__(self, name: str) -> None:
        self.source = (resources.files(__package__) / "lua" / f"{name}.lua").read_bytes()
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()
        _SCRIPTS[self.sha] = self

    def __call__(self, keys: Sequence[str], *arguments: Any) -> Command:
        return ("EVALSHA", self.sha, len(keys), *keys, *arguments)


_SCRIPTS: dict[str, Script] = {}


def address_of(url: str) -> str:
    """Where a URL points, with no password."""
    parts = urlsplit(url)
    return parts.netloc.rpartition("@")[2] or parts.path


class Connection:
    def __init__(self, url: str) -> None:
        # The client must not resend by itself: callers know which commands are safe to repeat.
        options: dict[str, Any] = {
            "socket_timeout": 15,
            "socket_connect_timeout": 5,
            "socket_keepalive": True,
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
        }
        try:
            self.client: Any = redis.Redis.from_url(url, **options)
        except ValueError:
            raise UserError(
                "REDIS_URL is not like redis://:PASSWORD@HOST:6379/0. Percent-encode any symbols in a password."
            ) from None
        try:
            if self.client.info("cluster").get("cluster_enabled"):
                self.client.close()
                self.client = redis.RedisCluster.from_url(url, **options)
        except exceptions.AuthenticationError:
            raise UserError(f"Redis at {address_of(url)} refused the login. Check the password in REDIS_URL.") from None

    def run(self, commands: Sequence[Command]) -> list[Any]:
        """Send commands in one round trip to each node, and give their replies."""
        pipeline = self.client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        replies: list[Any] = pipeline.execute(raise_on_error=False)
        for index, reply in enumerate(replies):
            if isinstance(reply, exceptions.NoScriptError):
                _, sha, *rest = commands[index]
                replies[index] = self.client.execute_command("EVAL", _SCRIPTS[sha].source, *rest)
            elif isinstance(reply, Exception):
                raise reply
        return replies

    def one(self, command: Command) -> Any:
        return self.run([command])[0]

    def eviction_policy(self) -> str | None:
        """The policy by which some node may evict our keys, if any may. The `volatile` ones cannot."""
        if isinstance(self.client, redis.RedisCluster):
            nodes = [node.redis_connection for node in self.client.get_primaries()]
        else:
            nodes = [self.client]
        memories = [node.info("memory") for node in nodes if node]
        policies = [memory.get("maxmemory_policy", "") for memory in memories if memory.get("maxmemory")]
        return next((policy for policy in policies if policy.startswith("allkeys")), None)

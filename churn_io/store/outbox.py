"""Messages that have been decided, and wait for the broker's acknowledgement."""

import secrets
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from churn_io.store.connection import Connection, Script
from churn_io.store.keys import Keys

LEASE_MS = 5000
MOST_PER_SHARD = 500

_CLAIM = Script("claim_outbox")


class OutboxMessage(NamedTuple):
    entry: bytes
    route: str
    key: bytes
    body: bytes


class Outbox:
    """One publisher holds a shard at a time, so that a customer's alerts go out in order, and once."""

    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis, self._shards = redis, keys.shards
        self._owner = secrets.token_hex(8)

    def exchange(self, sent: Mapping[int, Iterable[OutboxMessage]]) -> dict[int, list[OutboxMessage]]:
        """For each of these shards, remove the letters sent and claim the next."""
        commands = [
            _CLAIM(
                [self._shards[shard].outbox, self._shards[shard].publisher],
                *(self._owner, LEASE_MS, MOST_PER_SHARD, *(letter.entry for letter in letters)),
            )
            for shard, letters in sent.items()
        ]
        return {
            shard: [OutboxMessage(entry, fields[1].decode(), fields[3], fields[5]) for entry, fields in entries]
            for shard, entries in zip(sent, self._redis.run(commands), strict=True)
            if entries
        }

"""Messages that have been decided, and wait for the broker's acknowledgement."""

import secrets
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from churn_io.store.connection import Connection, Script
from churn_io.store.keys import Keys

LEASE_MS = 5000
MOST_ENTRIES = 32
"""From each shard at a time."""

OutboxMessage = tuple[str, bytes, bytes]
"""A route (`alerts`, `holdout` or `scores`), a key and a body."""

encode_messages = msgspec.msgpack.Encoder().encode
_decode_messages = msgspec.msgpack.Decoder(list[OutboxMessage]).decode
_CLAIM = Script("claim_outbox")


class OutboxEntry(NamedTuple):
    id: bytes
    messages: list[OutboxMessage]


class Outbox:
    """One publisher holds a shard at a time, so that a customer's alerts go out in order, and once."""

    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis, self._shards = redis, keys.shards
        self._owner = secrets.token_hex(8)

    def exchange(self, sent: Mapping[int, Iterable[OutboxEntry]]) -> dict[int, list[OutboxEntry]]:
        """For each of these shards, remove the entries sent and claim the next."""
        commands = [
            _CLAIM(
                [self._shards[shard].meta, self._shards[shard].unsent, self._shards[shard].publisher],
                *(self._owner, LEASE_MS, MOST_ENTRIES),
                *(part for entry in entries for part in (entry.id, len(entry.messages))),
            )
            for shard, entries in sent.items()
        ]
        return {
            shard: [OutboxEntry(entry, _decode_messages(fields[3])) for entry, fields in entries]
            for shard, entries in zip(sent, self._redis.run(commands), strict=True)
            if entries
        }

"""Customers' records in Redis, with their timers and the at-risk index."""

import heapq
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from churn_core.arrays import Ints, Mask, Structs
from churn_core.errors import UserError
from churn_core.times import FOREVER, NEVER
from churn_io.store.connection import Connection, Script
from churn_io.store.keys import SHARDS, Keys, digest_of

Partition = tuple[str, int]

ENTRY = np.dtype(
    [
        ("revision", "<u8"),  # as it was read; zero for a new customer
        ("due", "<f8"),
        ("value_at_risk", "<f8"),
        ("rearm", "?"),
        ("reindex", "?"),
        ("at_risk", "?"),
        ("remove", "?"),
        # The new value is a head that is sent, a stretch of the stored value, and a tail that is sent.
        ("id_size", "<u2"),
        ("head_size", "<u4"),
        ("tail_size", "<u4"),
        ("kept_from", "<u4"),
        ("kept_size", "<u4"),
    ]
)
"""What commit.lua needs to know about one record."""

_COMMIT = Script("commit")


class StateLost(UserError):
    def __init__(self) -> None:
        super().__init__(
            "Redis has lost churnwatch's state: it was flushed, or has evicted keys. "
            "Run `churnwatch rebuild` to restore it from the archive and the topics."
        )


class MayEvict(UserError):
    def __init__(self, policy: str) -> None:
        super().__init__(f"Redis may evict customers: its maxmemory-policy is {policy}. Set it to noeviction.")


class Outdated(Exception):
    """A newer model has gone live. Load it, and work the change out again."""

    def __init__(self, epoch: int) -> None:
        super().__init__(epoch)
        self.epoch = epoch


class OffsetGap(Exception):
    """Redis lacks some events that come before this batch. Rewind to what it has."""


@dataclass(frozen=True)
class Advance:
    """How far a batch takes the stream: from one offset to another in each partition, and the feed time."""

    spans: dict[Partition, tuple[int, int]] = field(default_factory=dict)
    feed: int = NEVER


@dataclass(frozen=True)
class Writes:
    customers: Ints  # ascending indexes into the sharded
    entries: Structs
    heads: NDArray[np.uint8]  # a row for everyone in the sharded
    tails: NDArray[np.uint8]
    tail_starts: Ints
    messages: list[tuple[int, str, bytes]]  # index into the sharded, route, body


def offset_field(partition: Partition) -> str:
    return f"at:{partition[0]}:{partition[1]}"


class ShardedIds:
    """Some customers, and the shard that each lives in."""

    def __init__(self, customers: list[str]) -> None:
        self.customers = customers
        self.ids = [customer.encode() for customer in customers]
        self.shards = np.fromiter(map(zlib.crc32, self.ids), np.int64, len(customers)) % SHARDS


def _by_shard(shards: Ints) -> list[Ints]:
    order = np.argsort(shards, kind="stable")
    ends = np.cumsum(np.bincount(shards, minlength=SHARDS)).tolist()
    return [order[start:end] for start, end in zip([0, *ends], ends, strict=False)]


class CustomerStore:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis, self._shards, self._group = redis, keys.shards, keys.group

    def load(self, sharded: ShardedIds) -> list[bytes | None]:
        """Each customer's record, or else their tombstone."""
        stored = self._read("customers", sharded.ids, sharded.shards)
        if absent := [index for index, value in enumerate(stored) if value is None]:
            digests = [digest_of(self._group, sharded.ids[index]).encode() for index in absent]
            for index, value in zip(absent, self._read("tombstones", digests, sharded.shards[absent]), strict=True):
                stored[index] = value
        return stored

    def _read(self, table: str, fields: list[bytes], shards: Ints) -> list[bytes | None]:
        groups = [(keys, g.tolist()) for keys, g in zip(self._shards, _by_shard(shards), strict=True) if len(g)]
        replies = self._redis.run([("HMGET", getattr(keys, table), *[fields[i] for i in g]) for keys, g in groups])
        values: list[bytes | None] = [None] * len(fields)
        for (_, group), reply in zip(groups, replies, strict=True):
            for index, value in zip(group, reply, strict=True):
                values[index] = value
        return values

    def commit(self, sharded: ShardedIds, writes: Writes, epoch: int, advance: Advance | None = None) -> Mask:
        """Who conflicted. With `advance`, every shard is written to, since each must know its offsets."""
        entries = writes.entries
        entries["id_size"] = [len(sharded.ids[index]) for index in writes.customers.tolist()]
        groups = _by_shard(sharded.shards[writes.customers])
        messages: list[list[Any]] = [[] for _ in groups]
        numbers = np.zeros(len(sharded.ids), np.int64)
        for group in groups:
            numbers[writes.customers[group]] = np.arange(len(group))
        for index, route, body in writes.messages:
            messages[sharded.shards[index]] += [int(numbers[index]), route, sharded.ids[index], body]

        progress = (advance.feed, _pack_spans(advance)) if advance else (NEVER, b"")
        shards = [shard for shard in range(SHARDS) if advance or len(groups[shard])]
        commands, all_tails = [], writes.tails.data
        for shard in shards:
            group = groups[shard]
            members = entries.take(group)
            ids = b"".join([sharded.ids[index] for index in writes.customers[group].tolist()])
            heads = writes.heads[writes.customers[group]].tobytes()
            starts = writes.tail_starts[group]
            spans = zip(starts.tolist(), (starts + members["tail_size"]).tolist(), strict=True)
            tails = b"".join([all_tails[start:end] for start, end in spans if end > start])
            arguments = (epoch, *progress, members.tobytes(), ids, heads, tails, self._group, *messages[shard])
            commands.append(_COMMIT(self._shards[shard][:6], *arguments))

        conflicted = np.zeros(len(sharded.ids), np.bool_)
        for shard, (verdict, *details) in zip(shards, self._redis.run(commands), strict=True):
            if verdict == b"lost":
                raise StateLost
            if verdict == b"outdated":
                raise Outdated(details[0])
            if verdict == b"gap":
                raise OffsetGap
            if details:
                conflicted[writes.customers[groups[shard][details]]] = True
        return conflicted

    def due(self, clock: int, most: int) -> list[str]:
        each = most // SHARDS
        replies = self._redis.run([("ZRANGEBYSCORE", k.timers, "-inf", clock, "LIMIT", 0, each) for k in self._shards])
        return [customer.decode() for reply in replies for customer in reply]

    def first_due(self) -> int:
        replies = self._redis.run([("ZRANGE", keys.timers, 0, 0, "WITHSCORES") for keys in self._shards])
        return min((int(float(reply[1])) for reply in replies if reply), default=FOREVER)

    def scan(self, shard: int, cursor: int, count: int) -> tuple[int, dict[str, bytes]]:
        cursor, page = self._redis.client.hscan(self._shards[shard].customers, cursor, count=count)
        return cursor, {customer.decode(): value for customer, value in page.items()}

    def sample(self, most: int) -> list[str]:
        replies = self._redis.run([("HRANDFIELD", keys.customers, most // SHARDS) for keys in self._shards])
        return [customer.decode() for reply in replies for customer in reply]

    def tombstones(self) -> Iterator[tuple[int, str, bytes]]:
        for shard, keys in enumerate(self._shards):
            for digest, header in self._redis.client.hscan_iter(keys.tombstones, count=5000):
                yield shard, digest.decode(), header

    def restore_tombstone(self, shard: int, digest: str, header: bytes) -> None:
        self._redis.client.hsetnx(self._shards[shard].tombstones, digest, header)

    def by_value(self, least: float = 0.0, containing: str = "") -> Iterator[str]:
        """Those at risk, the most valuable first. A search ignores the case of ASCII letters."""
        letters = (
            f"[{c.lower()}{c.upper()}]" if c.isascii() and c.isalpha() else re.sub(r"([][*?\\])", r"\\\1", c)
            for c in containing
        )
        pattern, client = f"*{''.join(letters)}*", self._redis.client

        def ranked(key: str) -> Iterator[tuple[bytes, float]]:
            if containing:
                yield from sorted(set(client.zscan_iter(key, pattern, 10_000)), key=lambda pair: -pair[1])
                return
            start, size = 0, 64
            while page := client.zrevrange(key, start, start + size - 1, withscores=True):
                yield from page
                start, size = start + size, min(2 * size, 4096)

        merged = heapq.merge(*(ranked(keys.at_risk) for keys in self._shards), key=lambda pair: -pair[1])
        return (customer.decode() for customer, _ in takewhile(lambda pair: pair[1] >= least, merged))

    def census(self, clock: int) -> "Census":
        commands = [
            command
            for keys in self._shards
            for command in (
                ("HLEN", keys.customers),
                ("ZCARD", keys.at_risk),
                ("ZCOUNT", keys.timers, "-inf", clock),
                ("XLEN", keys.outbox),
            )
        ]
        return Census(*np.reshape(self._redis.run(commands), (SHARDS, -1)).sum(0).tolist())


@dataclass(frozen=True)
class Census:
    customers: int
    at_risk: int
    timers_due: int
    outbox: int


def _pack_spans(advance: Advance) -> bytes:
    fields = [(offset_field(partition).encode(), span) for partition, span in advance.spans.items()]
    return b"".join(struct.pack(f"<H{len(name)}sdd", len(name), name, *span) for name, span in fields)

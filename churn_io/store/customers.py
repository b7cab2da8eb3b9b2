"""Customers' heads and logs in Redis, as bytes. `churn_io.monitor.records` says what is in them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from churn_core.arrays import Ints, Mask, Structs
from churn_io.store.connection import Command, Connection, Script
from churn_io.store.errors import Outdated, StateLost, WritesLost
from churn_io.store.keys import SHARDS, Keys, ShardKeys, digest_of
from churn_io.store.offsets import Meta
from churn_io.store.outbox import OutboxMessage, encode_messages

REVISION = np.dtype([("revision", "<u8"), ("id_length", "<u2")])
"""How commit.lua is told about a customer. A head begins with its revision."""

_COMMIT, _RAISE_FIELDS = Script("commit"), Script("raise_fields")
_SHARD_EDGES = np.arange(SHARDS + 1)
_COMMIT_KEYS = ShardKeys._fields.index("publisher")


class Write(NamedTuple):
    """One Redis command for many customers. Each of `owners`, in ascending order, has as many of the arguments."""

    command: str
    table: str
    owners: Ints
    arguments: list[Any]

    def without(self, dropped: Mask) -> "Write":
        keep = ~dropped[self.owners]
        each = len(self.arguments) // max(len(keep), 1)
        return self._replace(owners=self.owners[keep], arguments=[*compress(self.arguments, keep.repeat(each))])

    def by_shard(self, bounds: Ints) -> list[list[Any]]:
        each = len(self.arguments) // max(len(self.owners), 1)
        edges = (self.owners.searchsorted(bounds) * each).tolist()
        return [self.arguments[edges[shard] : edges[shard + 1]] for shard in range(SHARDS)]


@dataclass
class Loaded:
    """Some customers, in the order of their shards."""

    ids: list[bytes]
    shards: Ints
    heads: list[bytes | None]
    """A tombstone stands in for the head of someone who has been erased."""
    metas: dict[int, Meta] = field(default_factory=dict)

    @property
    def bounds(self) -> Ints:
        return self.shards.searchsorted(_SHARD_EDGES)


class Census(NamedTuple):
    customers: int
    at_risk: int
    timers_due: int
    outbox: int


class CustomerStore:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis, self._shards, self.group = redis, keys.shards, keys.group
        self._commits_seen = [0] * SHARDS
        self.lost_writes = False
        """Redis has been seen to go back in time. Nothing is committed until this is reset."""

    def load(self, ids: list[bytes], shards: Ints) -> Loaded:
        """`shards` is in ascending order. Each shard's count of commits is read before its heads."""
        loaded, seen = Loaded(ids, shards, []), self._commits_seen.copy()
        touched = np.unique(shards).tolist()
        replies = self._redis.run(
            [("HGETALL", self._shards[shard].meta) for shard in touched] + self._reads("heads", ids, shards)
        )
        loaded.metas = self._noting_commits(dict(zip(touched, replies, strict=False)), seen)
        for reply in replies[len(touched) :]:
            loaded.heads += reply
        if None in loaded.heads:
            absent = [index for index, head in enumerate(loaded.heads) if head is None]
            digests = [digest_of(self.group, ids[index]) for index in absent]
            for index, head in zip(absent, self.read("erased", digests, shards[absent]), strict=True):
                loaded.heads[index] = head
        return loaded

    def read(self, table: str, fields: Sequence[bytes | str], shards: Ints) -> list[bytes | None]:
        return [value for reply in self._redis.run(self._reads(table, fields, shards)) for value in reply]

    def _reads(self, table: str, fields: Sequence[bytes | str], shards: Ints) -> list[Command]:
        edges = shards.searchsorted(_SHARD_EDGES).tolist()
        return [
            ("HMGET", getattr(keys, table), *fields[start:end])
            for keys, start, end in zip(self._shards, edges, edges[1:], strict=False)
            if start < end
        ]

    def commit(
        self, loaded: Loaded, revisions: Structs, writes: list[Write], generation: int, marks: Sequence[Any] = ()
    ) -> tuple[Mask, set[int]]:
        """Gives the customers whom another process has changed since they were loaded, and the shards now complete.

        `writes` begins with the ids of the customers changed, and then their messages. `marks` are fields and values
        for the meta hash of each shard that takes all its writes.
        """
        conflicted, bounds, complete = np.zeros(len(loaded.ids), np.bool_), loaded.bounds, set[int]()
        pending = set(loaded.metas)
        while pending:
            if self.lost_writes:
                raise WritesLost
            changed, messages, *others = (write.by_shard(bounds) for write in writes)
            edges, commands = writes[0].owners.searchsorted(bounds), {}
            for shard in (shard for shard in pending if changed[shard]):
                arguments = [
                    generation, loaded.metas[shard].get(b"commits", 0), self.group,
                    revisions.take(writes[0].owners[edges[shard] : edges[shard + 1]]).tobytes(),
                    b"".join(changed[shard]), len(messages[shard]), encode_messages(messages[shard]),
                ]  # fmt: skip
                for write, parts in zip(writes[2:], others, strict=True):
                    if part := parts[shard]:
                        arguments += (write.command, ShardKeys._fields.index(write.table) + 1, len(part), *part)
                if marks:
                    arguments += ("HSET", 1, len(marks), *marks)
                commands[shard] = _COMMIT(self._shards[shard][:_COMMIT_KEYS], *arguments)
            pending = set()
            for shard, (verdict, *details) in zip(commands, self._redis.run([*commands.values()]), strict=True):
                if verdict == b"conflict":
                    conflicted[writes[0].owners[edges[shard] + np.array(details)]] = True
                    pending.add(shard)
                else:
                    self._accept(shard, verdict, details)
                    complete |= {shard} if marks else set()
            # A shard with a conflict took nothing. The rest of its customers go again, without the marks.
            writes, marks = [write.without(conflicted) for write in writes] if pending else writes, ()
        return conflicted, complete

    def post(self, shard: int, messages: list[OutboxMessage], generation: int) -> None:
        """Add to a shard's outbox, with no change to any customer."""
        arguments = generation, 0, self.group, b"", b"", len(messages), encode_messages(messages)
        verdict, *details = self._redis.one(_COMMIT(self._shards[shard][:_COMMIT_KEYS], *arguments))
        self._accept(shard, verdict, details)

    def _accept(self, shard: int, verdict: bytes, details: list[int]) -> None:
        if verdict == b"lost":
            raise StateLost
        if verdict == b"outdated":
            raise Outdated(details[0])
        if verdict == b"behind":
            self.lost_writes = True
            raise WritesLost
        self._commits_seen[shard] = details[0]

    def _noting_commits(self, metas: dict[int, Meta], seen_before: list[int]) -> dict[int, Meta]:
        for shard, meta in metas.items():
            self._commits_seen[shard] = commits = int(meta.get(b"commits", 0))
            self.lost_writes |= commits < seen_before[shard]
        return metas

    def audit(self) -> tuple[dict[int, Meta], list[int]]:
        """Every shard's meta hash, and the shards that have lost a key."""
        seen = self._commits_seen.copy()
        replies = self._redis.run(
            [each for keys in self._shards for each in (("HGETALL", keys.meta), ("EXISTS", keys.heads, keys.logs))]
        )
        metas = self._noting_commits(dict(enumerate(replies[::2])), seen)
        damaged = [
            shard
            for shard, meta in metas.items()
            if b"version" not in meta
            or replies[2 * shard + 1] < sum(meta.get(name, b"0") != b"0" for name in (b"heads", b"chunks"))
        ]
        return metas, damaged

    def empty_damaged_shards(self) -> None:
        """So that `rebuild` can fill them. Tombstones and unsent messages stay."""
        for keys in (self._shards[shard] for shard in self.audit()[1]):
            tables = keys.heads, keys.logs, keys.timers, keys.listed, keys.search
            self._redis.run([("UNLINK", *tables), ("HSET", keys.meta, "heads", 0, "chunks", 0)])

    def raise_in_every_shard(self, fields: Mapping[Any, int]) -> None:
        pairs = [part for pair in fields.items() for part in pair]
        self._redis.run([_RAISE_FIELDS([shard.meta], "version", *pairs) for shard in self._shards])

    def set_in_every_shard(self, fields: Mapping[Any, int]) -> None:
        pairs = [part for pair in fields.items() for part in pair]
        self._redis.run([("HSET", shard.meta, *pairs) for shard in self._shards])

    def scan(self, shard: int, cursor: int, count: int) -> tuple[int, list[str]]:
        cursor, page = self._redis.client.hscan(self._shards[shard].heads, cursor, count=count)
        return cursor, [customer.decode() for customer in page]

    def sample(self, most: int) -> list[str]:
        replies = self._redis.run([("HRANDFIELD", keys.heads, most // SHARDS) for keys in self._shards])
        return [customer.decode() for reply in replies for customer in reply]

    def tombstones(self) -> Iterator[tuple[int, str, bytes]]:
        for shard, keys in enumerate(self._shards):
            for digest, head in self._redis.client.hscan_iter(keys.erased, count=5000):
                yield shard, digest.decode(), head

    def put_tombstone(self, shard: int, digest: str, head: bytes) -> None:
        keys = self._shards[shard]
        self._redis.run([("HSET", keys.erased, digest, head), ("HINCRBY", keys.meta, "commits", 1)])

    def census(self, clock: int) -> Census:
        commands = [
            command
            for keys in self._shards
            for command in (
                ("HLEN", keys.heads),
                ("ZCARD", keys.listed),
                ("ZCOUNT", keys.timers, "-inf", clock),
                ("HGET", keys.meta, "unsent"),
            )
        ]
        counts = [int(reply or 0) for reply in self._redis.run(commands)]
        return Census(*np.reshape(counts, (SHARDS, -1)).sum(0).tolist())

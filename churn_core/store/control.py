"""What all processes share: the clock, the live model's name, and how far the stream has been applied."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from churn_core.errors import UserError
from churn_core.store.connection import Connection, Script
from churn_core.store.customers import Partition, offset_field
from churn_core.store.keys import STORE_FORMAT, Keys
from churn_core.times import NEVER

MAX_NAMES = 10_000

_RAISE_FIELDS = Script("raise_fields")
_LEASE = Script("lease")


class Control(msgspec.Struct, frozen=True):
    format: int = 0
    """Zero until the store has been created."""
    clock: int = NEVER
    since: int = NEVER
    """When monitoring began, in stream time."""
    caught_up: bool = False
    """Whether workers have ever read all that the topics held when they first started."""
    live: str = ""
    epoch: int = 0
    pinned: bool = False
    """A rollback holds: the trainer publishes nothing."""
    swept: int = 0
    """The latest epoch under which every record has been checked."""
    imported: int = NEVER
    """The stream time at which the last import marked customers silently."""
    rebuilding: bool = False
    refreshed_at: int = NEVER
    refresh_summary: str = ""


@dataclass(frozen=True)
class Applied:
    """What every shard has got to."""

    intact: bool
    feed: int
    offsets: dict[Partition, int]

    def lag(self, ends: Mapping[Partition, int], starts: Mapping[Partition, int] | None = None) -> int:
        """Offsets not yet applied. Those before `starts` have left the topic, so cannot be read."""
        floor = starts or {}
        return sum(max(end - max(self.offsets.get(p, 0), floor.get(p, 0)), 0) for p, end in ends.items())


class ControlStore:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis, self._keys = redis, keys

    def create(self) -> None:
        """Safe to repeat. The control hash goes last: it vouches for the shards."""
        self._redis.run([("HSETNX", shard.meta, "format", STORE_FORMAT) for shard in self._keys.shards])
        self._redis.client.hsetnx(self._keys.control, "format", STORE_FORMAT)

    def read(self) -> Control:
        stored = self._redis.client.hgetall(self._keys.control)
        control = msgspec.convert({k.decode(): v.decode() for k, v in stored.items()}, Control, strict=False)
        if control.format > STORE_FORMAT:
            raise UserError(f"Redis holds state of format {control.format}, from a newer churnwatch. Upgrade.")
        return control

    def set(self, **fields: int | str) -> None:
        self._redis.client.hset(self._keys.control, mapping=fields)

    def advance(self, **fields: int) -> None:
        """Raise some of `Control`'s numbers. None ever falls, so any process may do this."""
        pairs = [part for pair in fields.items() for part in pair]
        self._redis.one(_RAISE_FIELDS([self._keys.control], "format", *pairs))

    def advance_shards(self, *, epoch: int = 0, feed: int = NEVER, offsets: Mapping[Partition, int] = {}) -> None:
        pairs = [part for partition, offset in offsets.items() for part in (offset_field(partition), offset)]
        fields = ("format", "epoch", epoch, "feed", feed, *pairs)
        self._redis.run([_RAISE_FIELDS([shard.meta], *fields) for shard in self._keys.shards])

    def applied(self) -> Applied:
        metas = self._redis.run([("HGETALL", shard.meta) for shard in self._keys.shards])
        offsets = {}
        for name in metas[0]:
            if name.startswith(b"at:"):
                _, topic, partition = name.decode().split(":")
                offsets[topic, int(partition)] = min(int(meta.get(name, 0)) for meta in metas)
        feed = max(int(meta.get(b"feed", NEVER)) for meta in metas)
        return Applied(all(b"format" in meta for meta in metas), feed, offsets)

    def lease(self, job: str, owner: str, seconds: float) -> bool:
        """Take or renew the sole right to do a job. Zero seconds gives it up."""
        return bool(self._redis.one(_LEASE([self._keys.lease(job)], owner, int(seconds * 1000))))

    def remember_names(self, names: Mapping[int, str]) -> None:
        """Windows hold only codes. These names are for showing them to people."""
        room = MAX_NAMES - self._redis.client.hlen(self._keys.names)
        if names and room > 0:
            self._redis.client.hset(self._keys.names, mapping=dict(list(names.items())[:room]))

    def names(self) -> dict[int, str]:
        return {int(code): name.decode() for code, name in self._redis.client.hgetall(self._keys.names).items()}

"""What all processes share: the clock, the live model's name, and how far the stream has been applied."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from churn_core.alerts.outcomes import Outcomes
from churn_core.errors import UserError
from churn_core.times import NEVER
from churn_io.clock import wall_clock
from churn_io.store.connection import Connection, Script
from churn_io.store.customers import Partition, offset_field
from churn_io.store.keys import STORE_FORMAT, Keys

MAX_NAMES = 10_000

HOLDS = {
    "paused": "paused by hand. `churnwatch resume` lifts it.",
    "breaker": "a sudden wave of alerts tripped the breaker. Check the feeds; `churnwatch resume` lets it through.",
    "outage": "orders fell far below their usual rate. The hold ends by itself, a grace period after the gap.",
}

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
    threshold: float = 0.0
    """The workers' THRESHOLD, or zero for `auto`."""
    holdout_share: float = 0.0
    activity: int = NEVER
    """The time of the latest events of any kind."""
    forgot_at: int = NEVER
    paused: bool = False
    tripped: bool = False
    """The breaker has met a wave of alerts."""
    outage_until: int = NEVER
    excused: int = NEVER
    """The stream time of the last `resume`: no gap before it holds alerts, nor any wave for a day after."""

    @property
    def holds(self) -> dict[str, bool]:
        """Which of HOLDS keep alerts from being raised."""
        return {"paused": self.paused, "breaker": self.tripped, "outage": self.clock < self.outage_until}

    @property
    def hold(self) -> str | None:
        return next((name for name, holding in self.holds.items() if holding), None)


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
        fields = {"size": 0, "format": STORE_FORMAT}
        self._redis.run([("HSETNX", shard.meta, *pair) for shard in self._keys.shards for pair in fields.items()])
        self._redis.client.hsetnx(self._keys.control, "format", STORE_FORMAT)

    def read(self) -> Control:
        stored = self._redis.client.hgetall(self._keys.control)
        control = msgspec.convert({k.decode(): v.decode() for k, v in stored.items()}, Control, strict=False)
        if control.format > STORE_FORMAT:
            raise UserError(f"Redis holds state of format {control.format}, from a newer churnwatch. Upgrade.")
        return control

    def set(self, **fields: int | float | str) -> None:
        self._redis.client.hset(self._keys.control, mapping=fields)

    def advance(self, **fields: int) -> None:
        """Raise some of `Control`'s numbers. None ever falls, so any process may do this."""
        pairs = [part for pair in fields.items() for part in pair]
        self._redis.one(_RAISE_FIELDS([self._keys.control], "format", *pairs))

    def reopen(self) -> None:
        """Accept shards that have lost their customers, so that `rebuild` can fill them."""
        self.set(rebuilding=1)
        self._redis.run([("HSET", shard.meta, "size", 0) for shard in self._keys.shards])
        self.create()

    def adopt_policy(self, threshold: float | None, holdout_share: float) -> None:
        """Timers were set for the old threshold, so a new one counts as a model swap."""
        control = self.read()
        self.set(holdout_share=holdout_share)
        if control.threshold != (threshold or 0):
            self.set(threshold=threshold or 0)
            if control.live:
                self.advance(epoch=max(control.epoch + 1, wall_clock()))

    def advance_shards(self, *, epoch: int = 0, feed: int = NEVER, offsets: Mapping[Partition, int] = {}) -> None:
        pairs = [part for partition, offset in offsets.items() for part in (offset_field(partition), offset)]
        fields = ("format", "epoch", epoch, "feed", feed, *pairs)
        self._redis.run([_RAISE_FIELDS([shard.meta], *fields) for shard in self._keys.shards])

    def applied(self) -> Applied:
        replies = self._redis.run(
            [c for k in self._keys.shards for c in (("HGETALL", k.meta), ("EXISTS", k.customers))]
        )
        metas = replies[::2]
        whole = [
            b"format" in meta and (present or meta[b"size"] == b"0")
            for meta, present in zip(metas, replies[1::2], strict=True)
        ]
        offsets = {}
        for name in metas[0]:
            if name.startswith(b"at:"):
                _, topic, partition = name.decode().split(":")
                offsets[topic, int(partition)] = min(int(meta.get(name, 0)) for meta in metas)
        feed = max(int(meta.get(b"feed", NEVER)) for meta in metas)
        return Applied(all(whole), feed, offsets)

    def lease(self, job: str, owner: str, seconds: float) -> bool:
        """Take or renew the sole right to do a job. Zero seconds gives it up."""
        return bool(self._redis.one(_LEASE([self._keys.lease(job)], owner, int(seconds * 1000))))

    def save_outcomes(self, outcomes: Outcomes) -> None:
        self._redis.client.set(self._keys.outcomes, msgspec.json.encode(outcomes))

    def outcomes(self) -> Outcomes | None:
        stored = self._redis.client.get(self._keys.outcomes)
        return msgspec.json.decode(stored, type=Outcomes) if stored else None

    def remember_names(self, names: Mapping[int, str]) -> None:
        """Windows hold only codes. These names are for showing them to people."""
        room = MAX_NAMES - self._redis.client.hlen(self._keys.names)
        if names and room > 0:
            self._redis.client.hset(self._keys.names, mapping=dict(list(names.items())[:room]))

    def names(self) -> dict[int, str]:
        return {int(code): name.decode() for code, name in self._redis.client.hgetall(self._keys.names).items()}

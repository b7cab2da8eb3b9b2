"""The stream clock: the instant before which every order has been read."""

import asyncio
import threading
import time
from dataclasses import dataclass, field, replace

from churn_core.errors import UserError
from churn_core.times import DAY, FOREVER, NEVER
from churn_io.kafka import Offsets, Topics
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.connection import MayEvict, StateLost
from churn_io.store.control import Control
from churn_io.store.offsets import Applied
from stream_app.worker.holds import Breaker, OutageWatch

CURRENT_SECONDS = 3.0
"""For how long after reaching the topics' ends a worker may raise alerts."""
LONGEST_HANDOVER = 3 * DAY
"""Topics that run on from an import by no more than this are news, not history."""
AUDIT_SECONDS = 2.0
"""How often to look over every shard, and at whether Redis may evict."""


@dataclass(frozen=True)
class _Mark:
    feed: int = NEVER
    activity: int = NEVER
    after_history: bool = False
    """Whether the feed time was noted after all that the topics held at our start had been read."""
    ends: Offsets = field(default_factory=dict)


class Clock:
    def __init__(self, store: Store, topics: Topics, settings: Settings) -> None:
        self._store, self._topics, self._source = store, topics, settings.source_topics
        self.outages, self._breaker = OutageWatch(store, settings.outage_grace), Breaker(store)
        self._mark: _Mark | None = None
        self._noted = _Mark()
        self._reached_at: float | None = None
        self._audited_at, self._lock = -AUDIT_SECONDS, threading.Lock()
        self.control, self.applied = Control.of({}), Applied()
        self.lag = self.breaker_allowance = 0
        self.fault: UserError | None = None
        """Why Redis cannot be trusted. The worker stands still until it is mended."""
        self.healed = False
        """Whether Redis has been compared with the topics, since we started and since it last lost anything."""

    @property
    def sound(self) -> bool:
        return self.healed and not (self.fault or self._store.customers.lost_writes)

    @property
    def current(self) -> bool:
        return self._reached_at is not None and time.monotonic() - self._reached_at < CURRENT_SECONDS

    @property
    def may_raise(self) -> bool:
        return self.current and not self.control.hold

    @property
    def capacity(self) -> int:
        """How many alerts may be raised now."""
        return max(self.breaker_allowance, 0) * self.may_raise

    @property
    def behind(self) -> bool:
        """Whether the next ticks have something to do."""
        return self.lag > 0 or self.control.time.clock <= self.applied.feed != NEVER

    async def tick(self) -> None:
        ends = await self._topics.ends(self._source)
        await asyncio.to_thread(self._tick_alone, ends)

    def restart(self) -> None:
        """Begin again from what Redis holds, now that it has been healed."""
        with self._lock:
            self.control, self.applied = self._store.control.read(), self._store.offsets.read()
            self._mark, self._noted, self._reached_at, self.healed = None, _Mark(), None, True

    def _tick_alone(self, ends: Offsets) -> None:
        with self._lock:
            self._tick(ends)

    def _tick(self, ends: Offsets) -> None:
        control, applied = self._store.control.read(), self._store.offsets.read()
        went_back = control.time.clock < self.control.time.clock or applied.feed < self.applied.feed
        if went_back or not self.sound or time.monotonic() - self._audited_at > AUDIT_SECONDS:
            self._audit(control, applied)
        self.applied, self.lag = applied, applied.lag(ends)
        if went_back or not self.sound:
            self._reached_at, self.control, self.healed = None, control, False
            return
        mark = self._mark or replace(self._noted, ends=ends)
        self._mark = mark if applied.lag(mark.ends) else None
        if self._mark is None:
            control = self._reach(mark, control)
        self.breaker_allowance = self._breaker.allowance(control)
        self.control = control
        if self._mark is None:
            self._reached_at = time.monotonic()
        self._noted = _Mark(applied.feed, control.time.activity, self._reached_at is not None)

    def _audit(self, control: Control, applied: Applied) -> None:
        metas, damaged = self._store.customers.audit()
        lost = damaged or control.upkeep.rebuilding or not control.upkeep.format
        policy = self._store.redis.eviction_policy()
        self.fault = MayEvict(policy) if policy else StateLost() if lost else None
        self._store.customers.lost_writes |= bool(applied.lost_by(metas))
        self._audited_at = time.monotonic()

    def _reach(self, mark: _Mark, control: Control) -> Control:
        if mark.feed == NEVER or not mark.after_history:
            return control
        now = control.time
        clock = max(mark.feed + 1, now.clock)
        holds: dict[str, float | str] = {}
        if outage := self.outages.judge(control, clock, mark.activity, sum(self.applied.offsets.values())):
            holds |= outage._asdict()
        if control.holds.gap_until == FOREVER:
            cards = self._store.registry.cards()
            holds["gap_until"] = clock + (cards[control.model.live].horizon if control.model.live else DAY)
        numbers = {"clock": clock}
        if control.model.live and not now.caught_up:
            numbers |= {"caught_up": 1, "since": clock if clock - now.since > LONGEST_HANDOVER else NEVER}
        fields = control.fields()
        holds = {name: value for name, value in holds.items() if value != fields[name]}
        # Holds go first, so that no worker sees the new clock without them.
        if holds:
            self._store.control.set(**holds)
        if rising := any(value > fields[name] for name, value in numbers.items()):
            self._store.control.raise_to(**numbers)
        return self._store.control.read() if holds or rising else control

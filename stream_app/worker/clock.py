"""The stream clock: the instant before which every order has been read."""

import asyncio
import time
from dataclasses import dataclass, field, replace

from churn_core.errors import UserError
from churn_core.times import DAY, NEVER
from churn_io.kafka import Offsets, Topics
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.control import Applied, Control
from churn_io.store.customers import MayEvict, StateLost
from stream_app.worker.holds import Breaker, OutageWatch

CURRENT_SECONDS = 3.0
"""For how long after reaching the topics' ends a worker may raise alerts."""
LONGEST_HANDOVER = 3 * DAY
"""Topics that run on from an import by no more than this are news, not history."""
EVICTION_CHECK_SECONDS = 5.0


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
        self._outages, self._breaker = OutageWatch(store, settings.outage_grace), Breaker(store)
        self._mark: _Mark | None = None
        self._noted = _Mark()
        self._reached_at: float | None = None
        self._eviction: tuple[float, str | None] = (-EVICTION_CHECK_SECONDS, None)
        self.control = Control()
        self.applied = Applied(False, NEVER, {})
        self.lag = self.breaker_room = 0
        self.fault: UserError | None = None
        """Why Redis cannot be trusted. The worker stands still until it is mended."""

    @property
    def current(self) -> bool:
        return self._reached_at is not None and time.monotonic() - self._reached_at < CURRENT_SECONDS

    @property
    def room(self) -> int:
        """How many alerts may be raised now. With the breaker's room used up, two more will trip it."""
        return max(self.breaker_room, 1) if self.current and not self.control.hold else 0

    @property
    def behind(self) -> bool:
        """Whether the next ticks have something to do."""
        return self.lag > 0 or self.control.clock <= self.applied.feed != NEVER

    async def tick(self) -> None:
        ends = await self._topics.ends(self._source)
        await asyncio.to_thread(self._tick, ends)

    def _tick(self, ends: Offsets) -> None:
        control, self.applied = self._store.control.read(), self._store.control.applied()
        self.fault = self._fault(control)
        if self.fault:
            self._mark, self._noted, self._reached_at = None, _Mark(), None
            return
        self.lag = self.applied.lag(ends)
        mark = self._mark or replace(self._noted, ends=ends)
        self._mark = mark if self.applied.lag(mark.ends) else None
        if self._mark is None:
            control = self._reach(mark, control)
        self.breaker_room = self._breaker.room(control)
        self.control = control
        if self._mark is None:
            self._reached_at = time.monotonic()
        self._noted = _Mark(self.applied.feed, control.activity, self._reached_at is not None)

    def _fault(self, control: Control) -> UserError | None:
        if time.monotonic() - self._eviction[0] > EVICTION_CHECK_SECONDS:
            self._eviction = time.monotonic(), self._store.redis.eviction_policy()
        if self._eviction[1]:
            return MayEvict(self._eviction[1])
        return StateLost() if control.rebuilding or not (control.format and self.applied.intact) else None

    def _reach(self, mark: _Mark, control: Control) -> Control:
        if mark.feed == NEVER or not mark.after_history:
            return control
        clock = max(mark.feed + 1, control.clock)
        # The hold is set in the same step as the clock, so no worker sees the one without the other.
        wanted = {"clock": clock, "outage_until": self._outages.hold_until(control, clock, mark.activity)}
        if control.live and not control.caught_up:
            wanted |= {"caught_up": 1, "since": clock if clock - control.since > LONGEST_HANDOVER else NEVER}
        if not any(value > getattr(control, name) for name, value in wanted.items()):
            return control
        self._store.control.advance(**wanted)
        return self._store.control.read()

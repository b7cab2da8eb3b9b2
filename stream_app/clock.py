"""The stream clock: the instant before which every order has been read.

We note the feed time and, a moment later, where both topics end. Once the workers have applied
everything up to those ends, the clock takes that time. So lag, a dead worker or a dead feed stops the
clock, and our own silence is never taken for a customer's.
"""

import asyncio
import time
from dataclasses import dataclass

from churn_core.kafka import Offsets, Topics
from churn_core.settings import Settings
from churn_core.store import Store
from churn_core.store.control import Applied, Control
from churn_core.times import DAY, NEVER

CURRENT_SECONDS = 3.0
"""For how long after reaching the topics' ends a worker may raise alerts."""
SEAMLESS = 3 * DAY
"""Topics that run on from an import by no more than this are news, not history."""


@dataclass(frozen=True)
class _Mark:
    feed: int
    ends: Offsets
    after_history: bool
    """Whether the feed time was noted after all that the topics held at our start had been read."""


class Clock:
    def __init__(self, store: Store, topics: Topics, settings: Settings) -> None:
        self._store, self._topics, self._source = store, topics, settings.source_topics
        self._mark: _Mark | None = None
        self._noted = (NEVER, False)
        self._reached_at: float | None = None
        self.control = Control()
        self.applied = Applied(False, NEVER, {})
        self.lag = 0
        self.lost = False
        """Redis has been emptied, and not yet rebuilt."""

    @property
    def current(self) -> bool:
        return self._reached_at is not None and time.monotonic() - self._reached_at < CURRENT_SECONDS

    @property
    def behind(self) -> bool:
        """Whether the next ticks have something to do."""
        return self.lag > 0 or self.control.clock <= self.applied.feed != NEVER

    async def tick(self) -> None:
        ends = await self._topics.ends(self._source)
        await asyncio.to_thread(self._tick, ends)

    def _tick(self, ends: Offsets) -> None:
        control, self.applied = self._store.control.read(), self._store.control.applied()
        self.lost = control.rebuilding or not (control.format and self.applied.intact)
        if self.lost:
            self._mark, self._noted, self._reached_at = None, (NEVER, False), None
            return
        self.lag = self.applied.lag(ends)
        mark = self._mark or _Mark(self._noted[0], ends, self._noted[1])
        self._mark = mark if self.applied.lag(mark.ends) else None
        if self._mark is None:
            control = self._reach(mark, control)
            self._reached_at = time.monotonic()
        self._noted = (self.applied.feed, self._reached_at is not None)
        self.control = control

    def _reach(self, mark: _Mark, control: Control) -> Control:
        if mark.feed == NEVER or not mark.after_history:
            return control
        clock = mark.feed + 1
        changes = {"clock": clock} if clock > control.clock else {}
        if control.live and not control.caught_up:
            changes["caught_up"] = 1
            if clock - control.since > SEAMLESS:
                changes["since"] = max(clock, control.clock)
        if not changes:
            return control
        self._store.control.advance(**changes)
        return self._store.control.read()

"""Feed time: how far the orders have got. Absent orders are the evidence of churn, so only they move it."""

from collections import deque

import numpy as np

from churn_core.arrays import Structs
from churn_core.events.log import EventLog
from churn_core.events.rows import ORDER, TRAIT
from churn_core.events.span import last_sound
from churn_core.times import DAY, NEVER

RUN = 5
"""A jump of over a day counts only as the median of this many orders in a row."""


def feed_rows(log: EventLog, *, orders_only: bool) -> Structs:
    """The rows that move the feed time: orders, or else anything that customers do."""
    kinds = log.rows["kind"]
    return log.rows.compress(kinds == ORDER if orders_only else kinds < TRAIT)


def complete_until(log: EventLog, wall: int, *, orders_only: bool) -> int:
    """Where the clock would stand after this log."""
    times = np.sort(feed_rows(log, orders_only=orders_only)["time"])
    return min(last_sound(times), wall) + 1 if len(times) else NEVER


class FeedTime:
    def __init__(self) -> None:
        self._recent: deque[tuple[int, int]] = deque(maxlen=RUN - 1)

    def after(self, feed: int, rows: Structs, wall: int) -> int:
        """The feed time after these rows, which are in their order of arrival."""
        if not len(rows):
            return feed
        # One stray order delivered three times must not outvote its neighbours.
        run = list(dict.fromkeys([*self._recent, *zip(rows["time"].tolist(), rows["id"].tolist(), strict=True)]))
        self._recent.clear()
        self._recent.extend(run[-RUN:])
        times = np.array([at for at, _ in run])
        if len(times) >= RUN and times.max() > feed + DAY:
            runs = np.lib.stride_tricks.sliding_window_view(times, RUN)
            feed = max(feed, int(np.sort(runs, 1)[:, RUN // 2].max()))
        chain = np.append(feed, np.sort(times[times > feed]))
        breaks = np.flatnonzero(np.diff(chain) > DAY)
        return min(int(chain[breaks[0] if len(breaks) else -1]), wall)

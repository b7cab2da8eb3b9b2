"""How far a log or a stream has got in time, stray dates aside.

The *feed* is the events whose absence is the evidence of churn: orders, for a shop. Only those move the feed time, so
that an outage of the orders cannot pass for silence while page views go on. Each definition names its feed's kinds.
"""

from collections import deque

import numpy as np

from churn_core.arrays import Ints, Structs
from churn_core.events.log import EventLog
from churn_core.events.rows import CANCEL, INTERACTION, ORDER, REFUND, SIGNUP, TRAIT
from churn_core.times import DAY, NEVER

Kinds = tuple[int, ...]
ORDERS: Kinds = (ORDER,)
ACTIVITY: Kinds = (ORDER, REFUND, INTERACTION, SIGNUP, CANCEL)
"""The kinds of event that a customer causes, as against the shop's own contacts and profile updates."""

_FEWEST_TO_JUDGE = 20

RUN = 5
"""The feed time jumps by more than a day only to the median of this many orders in a row."""


def end_of(log: EventLog, feed_kinds: Kinds) -> int:
    """The instant before which the log can be taken as complete.

    If other events run on long after the feed's last one, they do not extend the log. It is the export of the orders
    that ended there, and not the customers' loyalty.
    """
    times = np.sort(log.rows["time"])
    end = last_plausible(times)
    feed = np.sort(feed_rows(log, feed_kinds)["time"])
    if len(feed) >= _FEWEST_TO_JUDGE:
        feed_end = last_plausible(feed)
        if end - feed_end > _longest_usual_pause(feed):
            end = int(times[np.searchsorted(times, feed_end + DAY) - 1])
    return end + 1


def start_of(log: EventLog) -> int:
    times = log.rows["time"][log.rows["kind"] != TRAIT]
    return -last_plausible(np.sort(-times))


def last_plausible(times: Ints) -> int:
    """The last of these sorted times, leaving out a few that trail after an unusual pause."""
    if len(times) < _FEWEST_TO_JUDGE:
        return int(times[-1])
    suspects = max(2, len(times) // 1000)
    tail = times[-suspects - 1 :]
    pauses = np.flatnonzero(np.diff(tail) > _longest_usual_pause(times[:-suspects]))
    return int(tail[pauses[0] if len(pauses) else -1])


def _longest_usual_pause(times: Ints) -> float:
    gaps = np.diff(np.unique(times // DAY)[-200:])
    return 3 * DAY * (float(np.quantile(gaps, 0.95, method="lower")) if len(gaps) else 1.0)


def feed_rows(log: EventLog, feed_kinds: Kinds) -> Structs:
    return log.rows.compress(np.isin(log.rows["kind"], feed_kinds, kind="table"))


def complete_until(log: EventLog, wall: int, feed_kinds: Kinds) -> int:
    """Where the clock would stand after this log."""
    times = np.sort(feed_rows(log, feed_kinds)["time"])
    return min(last_plausible(times), wall) + 1 if len(times) else NEVER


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

"""The stretch of time that a log covers, stray dates aside."""

import numpy as np

from churn_core.arrays import Ints
from churn_core.events.log import EventLog
from churn_core.events.rows import ORDER, TRAIT
from churn_core.times import DAY

_FEWEST_TO_JUDGE = 20


def end_of(log: EventLog, *, orders_lead: bool) -> int:
    """The instant before which the log can be taken as complete.

    With `orders_lead`, interactions that run on long after the last order do not extend it: what
    ended there is the orders export, not the customers' loyalty.
    """
    times = np.sort(log.rows["time"])
    end = last_sound(times)
    orders = np.sort(log.rows["time"][log.rows["kind"] == ORDER])
    if orders_lead and len(orders) >= _FEWEST_TO_JUDGE:
        last_order = last_sound(orders)
        if end - last_order > _longest_usual_pause(orders):
            end = int(times[np.searchsorted(times, last_order + DAY) - 1])
    return end + 1


def start_of(log: EventLog) -> int:
    times = log.rows["time"][log.rows["kind"] != TRAIT]
    return -last_sound(np.sort(-times))


def last_sound(times: Ints) -> int:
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

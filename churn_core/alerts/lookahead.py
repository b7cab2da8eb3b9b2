"""When the policy will next act on a customer who stays silent."""

from collections.abc import Callable

import numpy as np

from churn_core.alerts.policy import Policy
from churn_core.arrays import Floats, Ints, Mask, Structs
from churn_core.times import FOREVER, HOUR

GRID = np.array([0, 1, 3, 6, 10, 16]) / 16
"""Where in the look-ahead risk is sampled before bisecting. It bends most in the first days of silence."""
RESOLUTION = 6 * HOUR

RiskAt = Callable[[Ints, Ints], Floats]
"""Gives the risk of some customers, by index, each at their own time."""


def next_action(policy: Policy, status: Structs, facts: Structs, risk_at: RiskAt, now: Ints) -> Ints:
    """A time by which the policy acts, at most RESOLUTION late; or else the end of the look-ahead."""
    earliest = np.maximum(policy.earliest_raise(status, facts), now)
    start = np.where(status["at_risk"], now, earliest)
    # Only an event clears `overdue`, or brings back someone who cancelled.
    start[status["overdue"]] = FOREVER
    # The longer the silence, the less another day changes: those long gone cost ever less.
    due = np.minimum(start + np.maximum(policy.horizon, now - facts["last_event"]), FOREVER)
    pending = np.flatnonzero(start < FOREVER)

    def acts(customers: Ints, times: Ints) -> Mask:
        risk = risk_at(np.repeat(customers, times.shape[1]), times.ravel()).reshape(times.shape)
        acting: Mask = policy.decide(status.take(customers)[:, None], facts.take(customers)[:, None], risk, times) != 0
        return acting

    times = start[pending, None] + ((due - start)[pending, None] * GRID).astype(np.int64)
    acting = acts(pending, times)
    found = acting.any(1)
    pending, times, first = pending[found], times[found], acting[found].argmax(1)
    low, high = (times[np.arange(len(first)), column] for column in (np.maximum(first - 1, 0), first))
    while (coarse := np.flatnonzero(high - low > RESOLUTION)).size:
        middle = (low + high)[coarse] // 2
        sooner = acts(pending[coarse], middle[:, None])[:, 0]
        high[coarse[sooner]], low[coarse[~sooner]] = middle[sooner], middle[~sooner]
    due[pending] = high
    overdue = np.where(status["at_risk"], FOREVER, np.maximum(policy.overdue_at(facts), earliest))
    return np.where(overdue < due, overdue, due)

"""When the policy will next act on a customer who stays silent."""

from collections.abc import Callable

import numpy as np

from churn_core.alerts.policy import Policy
from churn_core.arrays import Floats, Ints, Structs
from churn_core.times import FOREVER, HOUR

POINTS = 12
RESOLUTION = 4 * HOUR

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
    low, high = start[pending], due[pending]
    while len(pending):
        times = low[:, None] + (high - low)[:, None] * np.arange(POINTS + 1) // POINTS
        risk = risk_at(np.repeat(pending, POINTS + 1), times.ravel()).reshape(times.shape)
        acts = policy.decide(status[pending, None], facts[pending, None], risk, times) != 0
        first, each = acts.argmax(1), np.arange(len(pending))
        low, high = times[each, np.maximum(first - 1, 0)], times[each, first]
        found = acts.any(1)
        due[pending[found]] = high[found]
        coarse = found & (high - low > RESOLUTION)
        pending, low, high = pending[coarse], low[coarse], high[coarse]
    overdue = np.where(status["at_risk"], FOREVER, np.maximum(policy.overdue_at(facts), earliest))
    return np.where(overdue < due, overdue, due)

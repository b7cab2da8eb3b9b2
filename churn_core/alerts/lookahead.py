"""When the policy will next act on a customer who stays silent."""

from collections.abc import Callable

import numpy as np

from churn_core.alerts.policy import Policy
from churn_core.alerts.scores import band_of
from churn_core.arrays import Floats, Ints, Mask, Structs
from churn_core.times import FOREVER, HOUR

GRID = np.array([0, 1, 3, 6, 10, 16]) / 16
"""Where in the look-ahead risk is sampled before bisecting. It bends most in the first days of silence."""
RESOLUTION = 6 * HOUR

RiskAt = Callable[[Ints, Ints], Floats]
"""Gives the risk of some customers, by index, each at their own time."""


def next_action(policy: Policy, status: Structs, facts: Structs, risk: Floats, risk_at: RiskAt, now: Ints) -> Ints:
    """A time by which the policy acts or the band changes, at most RESOLUTION late; or else the look-ahead's end."""
    earliest = np.maximum(policy.earliest_raise(status, facts), now)
    # Only an event brings back someone who has cancelled.
    pending = np.flatnonzero(earliest < FOREVER)
    # The longer the silence, the less another day changes: those long gone cost ever less.
    due = np.minimum(
        np.where(earliest < FOREVER, now, FOREVER) + np.maximum(policy.horizon, now - facts["last_event"]), FOREVER
    )
    bands = band_of(risk, policy.threshold)

    def acts(customers: Ints, times: Ints) -> Mask:
        later = risk_at(np.repeat(customers, times.shape[1]), times.ravel()).reshape(times.shape)
        actions = policy.decide(status.take(customers)[:, None], facts.take(customers)[:, None], later, times)
        acting: Mask = (actions != 0) | (band_of(later, policy.threshold) != bands[customers, None])
        return acting

    times = now[pending, None] + ((due - now)[pending, None] * GRID).astype(np.int64)
    acting = acts(pending, times[:, 1:])
    found = acting.any(1)
    pending, times, first = pending[found], times[found], acting[found].argmax(1)
    low, high = (times[np.arange(len(first)), column] for column in (first, first + 1))
    while (coarse := np.flatnonzero(high - low > RESOLUTION)).size:
        middle = (low + high)[coarse] // 2
        sooner = acts(pending[coarse], middle[:, None])[:, 0]
        high[coarse[sooner]], low[coarse[~sooner]] = middle[sooner], middle[~sooner]
    due[pending] = high
    overdue = np.where(status["at_risk"], FOREVER, np.maximum(policy.overdue_at(facts), earliest))
    # Someone over the threshold already is due the moment that the wait ends.
    certain = np.where(~status["at_risk"] & (risk >= policy.threshold), earliest, overdue)
    return np.where(certain < due, certain, due)

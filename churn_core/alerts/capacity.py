"""Keeping to a weekly limit: when there is room for an alert, and who in the queue gets it.

Room comes at an even pace through the week, so that a busy Monday cannot use up the place of a better customer on
Friday. Each place goes to the highest bid in the queue.
"""

from dataclasses import dataclass, replace

import numpy as np

from churn_core.alerts.policy import Cases, Policy
from churn_core.arrays import Floats, Ints, Mask
from churn_core.times import DAY, FOREVER, NEVER, WEEK

LATER_MOMENTS = np.array([0.03, 0.07, 0.12, 0.2, 0.3, 0.45, 0.6, 0.8])
"""The moments that an alert now is weighed against, as shares of the time that is left."""
BUSIEST_168_HOURS = 1.25
"""Any 168 hours touch eight dates, so they may hold more alerts than the limit. They hold at most this multiple."""


@dataclass(frozen=True)
class Allowance:
    per_week: int
    sent: Ints
    """When each alert of the last week was raised. Held-out alerts cost the team nothing, so they are left out."""
    used_until: int = NEVER
    """One place comes every `week / per_week`. All the places up to this moment are taken."""
    last_turn: int = NEVER
    """When customers were last taken from the queue."""

    def left_this_week(self, now: int) -> int:
        """How many more alerts fit now, so that no seven dates in a row, in UTC, have more than the limit."""
        by_dates = self.per_week - np.count_nonzero(self.sent // DAY > now // DAY - 7)
        by_hours = BUSIEST_168_HOURS * self.per_week - np.count_nonzero(self.sent > now - WEEK)
        return max(int(min(by_dates, by_hours)), 0)

    def room(self, now: int) -> int:
        """How many queued customers may be raised now."""
        return min(max(now - self._free_from(now), 0) * self.per_week // WEEK, self.left_this_week(now))

    def after_turn(self, now: int, raised: int) -> "Allowance":
        sent = np.append(self.sent[self.sent >= now - WEEK], np.full(raised, now))
        used_until = self._free_from(now) + raised * WEEK // self.per_week
        return replace(self, sent=sent, used_until=used_until, last_turn=now)

    def _free_from(self, now: int) -> int:
        """Places that nobody took are kept for a day, or until the next one comes if that is longer."""
        return max(self.used_until, min(self.last_turn or now, now) - max(DAY, -(-WEEK // self.per_week)))


def bids(policy: Policy, cases: Cases) -> Floats:
    """For each customer, the highest price of an alert at which now is the best moment to raise them.

    At a price c, an alert is worth `value * time left - c / risk`. Waiting uses up time, but it saves the alert if the
    customer comes back by themselves. So now is best while c is under what is at stake, and under the point at which
    some later moment would be worth more.
    """
    facts = cases.facts
    now = cases.now
    risk = np.maximum(cases.risk, 1e-6)
    ends = policy.definition.too_late_at(facts)
    break_even = risk.copy()
    if len(timed := np.flatnonzero((now < ends) & (ends < FOREVER))):
        times = now[timed, None] + ((ends - now)[timed, None] * LATER_MOMENTS).astype(np.int64)
        later = cases.evidence.risk_at(timed.repeat(len(LATER_MOMENTS)), times.ravel()).reshape(times.shape)
        saving = np.maximum(1 / risk[timed, None] - 1 / np.maximum(later, 1e-6), 1e-9)
        break_even[timed] = np.minimum(risk[timed], (LATER_MOMENTS / saving).min(1))
    return policy.priorities(facts, break_even, now)


def those_who_fit(held_out: Mask, room: int) -> int:
    """How many to take from the top of a ranking.

    Customers in the hold-out take up no room, but are taken on the same terms as the rest: if fewer than `room` of the
    others rank above them. Otherwise the two sides could not be compared.
    """
    return int(np.count_nonzero(np.cumsum(~held_out) - ~held_out < room))

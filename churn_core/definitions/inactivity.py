"""Churn as no order in the next horizon, which is the same for every customer."""

import numpy as np

from churn_core.arrays import Ints, Mask, Structs
from churn_core.definitions.base import Definition, Words
from churn_core.events.feed import ORDERS
from churn_core.times import FOREVER


class Inactivity(Definition):
    words = Words(risk="place no order in the next {days} days", churned="placed no order for {days} days")
    outcome_kinds = ORDERS
    lapsed_weight = 0.2

    def lapses_at(self, facts: Structs) -> Ints:
        lapses_at: Ints = np.maximum(facts["last_order"] + self.horizon, facts["paid_until"])
        return lapses_at

    def can_be_kept(self, facts: Structs, now: Ints | int) -> Mask:
        """Leaves out a yearly payer between renewals, whose certain "churn" would drive the `auto` threshold to 1."""
        kept: Mask = self.has_risk(facts) & (now <= facts["last_order"] + self.horizon)
        return kept & (facts["paid_until"] <= now + self.horizon)

    @property
    def quiet(self) -> int:
        return self.horizon // 4

    def overdue_at(self, facts: Structs, high_spend: float) -> Ints:
        valued = (self.usual_spend(facts) >= high_spend) & (high_spend > 0)
        return np.where(valued, self.lapses_at(facts), FOREVER)

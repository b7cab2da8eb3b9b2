"""Churn as a cancellation within the horizon, for subscriptions."""

import numpy as np

from churn_core.arrays import Floats, Ints, Mask, Structs
from churn_core.definitions.base import Definition, Words
from churn_core.events.facts import has_joined, is_cancelled
from churn_core.times import FOREVER, NEVER

MONTH_DAYS = 365.25 / 12
LEAST_LIFT = 2
"""The `auto` threshold is at least this many times the base rate: a list barely above it helps nobody."""


class Cancel(Definition):
    words = Words(
        risk="cancel in the next {days} days",
        churned="cancelled within {days} days",
        people="subscribers",
        survival="Chance of still subscribing",
        value="monthly value",
    )
    waits_for_order = False

    def has_risk(self, facts: Structs) -> Mask:
        return has_joined(facts) & ~is_cancelled(facts)

    def lapses_at(self, facts: Structs) -> Ints:
        return np.full(facts.shape, FOREVER)

    def usual_spend(self, facts: Structs) -> Floats:
        """The last payment, by the month. Someone who has paid once is taken to pay monthly."""
        months = np.where(facts["usual_gap"] > 0, facts["usual_gap"] / MONTH_DAYS, 1).astype(np.float64)
        months = np.where(months > 0.9, months.round(), months)
        return np.where(is_cancelled(facts), 0, facts["last_amount"] / months)

    def auto_threshold(self, risks: Floats, base_rate: float) -> float:
        return min(max(super().auto_threshold(risks, base_rate), LEAST_LIFT * base_rate), 0.95)

    @property
    def quiet(self) -> int:
        return 0

    def silence_counts_from(self, facts: Structs) -> Ints:
        return np.full(facts.shape, NEVER)

"""Churn as a silence that reaches the customer's own limit: about three of their gaps between orders."""

import numpy as np

from churn_core.arrays import Floats, Ints, Mask, Structs
from churn_core.compiled import compiled
from churn_core.definitions.base import Definition, Words
from churn_core.events.facts import GAPS
from churn_core.events.feed import ORDERS
from churn_core.times import DAY

SHORTEST_LIMIT = 30 * DAY
LIMIT_IN_GAPS = 3


class Lapse(Definition):
    words = Words(
        risk="lapse: stay away for about three of their own gaps between orders, and 30 days at least",
        churned="lapsed",
    )
    outcome_kinds = ORDERS
    alerts_first_time_buyers = False
    threshold_follows_value = True
    input_count = 13
    # Lifetime totals grow with the calendar, so a network that saw them would learn the date.
    uses_lifetime_totals = False

    def hazard_unit(self, facts: Structs) -> Ints:
        """The customer's limit. Their gaps are averaged with one made-up gap of a third of the horizon.

        Whoever has paid in advance cannot lapse until their renewal is well overdue.
        """
        return _limits(facts, self.horizon)

    def lapses_at(self, facts: Structs) -> Ints:
        lapses_at: Ints = facts["last_order"] + self.hazard_unit(facts)
        return lapses_at

    def deadline(self, facts: Structs, now: Ints) -> Ints:
        return np.maximum(self.lapses_at(facts), now)

    def can_be_kept(self, facts: Structs, now: Ints | int) -> Mask:
        kept: Mask = (facts["order_days"] > 1) & (now < self.lapses_at(facts))
        return kept

    def inputs(self, facts: Structs, now: Ints) -> Floats:
        out = np.empty((len(facts), self.input_count), np.float32)
        _rhythm(facts, np.maximum(now - facts["last_order"], 0) / DAY, self.hazard_unit(facts) / DAY, out)
        return out

    @property
    def trial_period(self) -> int:
        return max(self.horizon, SHORTEST_LIMIT)

    def auto_threshold(self, risks: Floats, base_rate: float) -> float:
        return 0.5

    @property
    def cool_down(self) -> None:
        return None

    def silence_counts_from(self, facts: Structs) -> Ints:
        first_gap_ends = np.maximum(facts["last_order"] + self.horizon // LIMIT_IN_GAPS, facts["paid_until"])
        return np.where(facts["order_days"] > 1, super().silence_counts_from(facts), first_gap_ends)

    def raises_until(self, facts: Structs) -> Ints:
        return self.lapses_at(facts)

    def too_late_at(self, facts: Structs) -> Ints:
        return self.lapses_at(facts)


@compiled
def _limits(facts: Structs, horizon: int) -> Ints:
    limits = np.empty(len(facts), np.int64)
    for c in range(len(facts)):
        total = LIMIT_IN_GAPS * DAY * facts[c]["gap_total"] + horizon
        shortest = SHORTEST_LIMIT + max(facts[c]["paid_until"] - facts[c]["last_order"], 0)
        limits[c] = max(total // max(min(facts[c]["order_days"], GAPS + 1), 1), shortest)
    return limits


@compiled
def _rhythm(facts: Structs, silence_days: Floats, limit_days: Floats, out: Floats) -> None:
    """Write inputs that set the silence against the customer's own gaps.

    Each is smooth in time, so that the risk is too.
    """
    for c in range(len(facts)):
        gaps = facts[c]["gaps"]
        count = min(max(facts[c]["order_days"] - 1, 0), GAPS)
        limit = limit_days[c]
        silence = min(silence_days[c], limit)
        usual = facts[c]["usual_gap"] if count else limit / LIMIT_IN_GAPS
        mean = facts[c]["gap_total"] / count if count else usual
        longest = longer = spread = recent = 0.0
        for i in range(count):
            gap = float(gaps[i])
            longest = max(longest, gap)
            spread = spread + abs(gap - mean)
            longer += gap**3 / (gap**3 + silence**3)
            recent += gap * (i < 3)
        row = out[c]
        row[0], row[1], row[2], row[3] = limit, silence / limit, usual, mean
        row[4], row[5], row[6] = silence / usual, silence / mean, silence / (longest or usual)
        row[7], row[8], row[9] = count, longer, spread / (mean * max(count, 1))
        row[10] = gaps[0] / mean
        row[11] = recent / (mean * max(min(count, 3), 1))
        row[12] = max(facts[c]["net_spend"], 0) / max(facts[c]["order_days"], 1)

"""One customer put to the policy, with a risk that the test dictates."""

from dataclasses import dataclass

import numpy as np

from churn_core.alerts.policy import STATUS, Cases
from churn_core.events.facts import FACTS
from tests.harness.events import day


@dataclass
class StatedEvidence:
    risk_on: object
    without_interactions: float

    def ids(self, chosen):
        return ["c"] * len(chosen)

    def risk_at(self, chosen, times):
        return self.risk_on(times)

    def effect_of_interactions(self, chosen):
        return self.risk_on(np.full(len(chosen), day(0))) - self.without_interactions


def one(dtype, fields):
    record = np.zeros(1, dtype)
    for name, value in fields.items():
        record[name] = value
    return record


def case(status, known, risk, now, without_interactions=0.0):
    """Unless `known` says otherwise, their last order was on day 0. `risk` is a number, or a function of times."""
    facts = one(FACTS, {"last_order": day(0), "last_event": day(0), "order_days": 1, **known})
    risk_on, now = risk if callable(risk) else lambda times: np.full(len(times), risk), np.array([now])
    status = one(STATUS, status) if isinstance(status, dict) else status
    return Cases(status, facts, now, risk_on(now), np.array([True]), StatedEvidence(risk_on, without_interactions))


def decide(policy, cases, since=0):
    return policy.decide(cases, clock=int(cases.now[0]), since=since, capacity=1)


def spending(amount):
    """The facts that make this a usual spend, over a horizon of 20 days."""
    return {"net_spend": amount, "first_order_day": day(0) // (day(1) - day(0))}


EVERY_TEN_DAYS = {"order_days": 4, "usual_gap": 10, "gap_total": 30}
"""With a horizon of 30 days, the limit is 3 x (30 + 10) / 4 = 30 days."""

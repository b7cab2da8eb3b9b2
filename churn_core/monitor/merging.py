"""Withdrawing an id whose events have gone to another."""

from collections.abc import Mapping

import numpy as np

from churn_core.alerts.alert import make_alerts
from churn_core.alerts.policy import has_open_alert
from churn_core.arrays import Ints
from churn_core.monitor.context import Context
from churn_core.monitor.customers import Customers
from churn_core.times import NEVER


def withdraw(customers: Customers, chosen: Ints, new_ids: Mapping[str, str], context: Context) -> None:
    """They leave the list and the scores topic, and an open alert is cleared."""
    status = customers.status
    if context.model and len(raised := chosen[has_open_alert(status)[chosen]]):
        status["sequence"][raised] += 1
        status["at_risk"][raised] = False
        ids, now = [customers.ids[index] for index in raised], np.maximum(status["raised_at"][raised], context.clock)
        risk, facts = customers.snapshot(context.model, raised, now).risk(now), customers.facts.take(raised)
        stages = context.policy.stages(status.take(raised), facts, risk, now)
        alerts = make_alerts(
            context.group, context.policy, context.model.card.version, ids, ["merged"] * len(ids),
            status.take(raised), facts, risk, stages, now,
        )  # fmt: skip
        for alert in alerts:
            alert.data.merged_into = new_ids[alert.subject]
        customers.alerts += zip(raised.tolist(), alerts, strict=True)
    customers.erase(chosen, np.full(len(chosen), NEVER))

"""Changes to alert statuses that no check makes: restoring them after a loss in Redis, and merging two ids."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from churn_core.alerts.alert import RAISED, Alert, make_alerts
from churn_core.alerts.policy import RECOVERY, has_open_alert
from churn_core.arrays import Ints
from churn_core.monitor.customers import Context, Customers
from churn_core.times import NEVER, parse_iso

UNKNOWN_GENERATION = -1


class _Raise(NamedTuple):
    sequence: int
    raised_at: int
    last_order: int
    clear_below: float
    held_out: bool


class SentAlerts:
    """Each customer's highest sequence and latest raise. The alerts may come in any order, and more than once."""

    def __init__(self, alerts: Iterable[Alert]) -> None:
        self.sequences: dict[str, int] = {}
        self._raises: dict[str, _Raise] = {}
        for alert in alerts:
            data = alert.data
            customer = alert.subject
            self.sequences[customer] = max(data.sequence, self.sequences.get(customer, 0))
            if alert.type == RAISED and data.sequence > self._raises.get(customer, (0,))[0]:
                last_order = parse_iso(data.last_order_at) if data.last_order_at else NEVER
                clear_below = RECOVERY * data.threshold * (data.trigger != "overdue")
                self._raises[customer] = _Raise(
                    data.sequence, parse_iso(alert.time), last_order, clear_below, data.held_out
                )

    def restore(self, customers: Customers) -> None:
        """Gives each customer the status of their latest alert, unless their record already knows of that alert."""
        known = customers.status["sequence"].tolist()
        for index, customer in enumerate(customers.ids):
            if (sequence := self.sequences.get(customer, 0)) <= known[index]:
                continue
            status = customers.status[index]
            tracking = customers.tracking[index]
            raised = self._raises.get(customer)
            status["at_risk"] = status["unsent"] = 0
            if raised and raised.sequence > known[index] and raised.raised_at >= tracking["erased_before"]:
                for name, value in raised._asdict().items():
                    status[name] = value
                status["at_risk"] = raised.sequence == sequence
                status["ever_at_risk"] = True
            status["sequence"] = sequence
            customers.changed[index] = True
            if customers.facts["last_row"][index] != NEVER:
                # The model or the policy may have changed since, so the next check begins by adapting to them.
                tracking["generation"] = UNKNOWN_GENERATION
                tracking["due"] = NEVER


def withdraw(customers: Customers, chosen: Ints, new_ids: Mapping[str, str], context: Context) -> None:
    """Erase the chosen records, whose customers now have `new_ids`.

    Any open alert is cleared with the trigger `merged`.
    """
    status = customers.status
    if context.model and len(raised := chosen[has_open_alert(status)[chosen]]):
        status["sequence"][raised] += 1
        status["at_risk"][raised] = False
        ids = [customers.ids[index] for index in raised]
        now = np.maximum(status["raised_at"][raised], context.clock)
        risk = customers.snapshot(context.model, raised, now).risk(now)
        facts = customers.facts.take(raised)
        stages = context.policy.stages(status.take(raised), facts, risk, now)
        alerts = make_alerts(
            context.group, context.policy, context.model.card.version, ids, ["merged"] * len(ids),
            status.take(raised), facts, risk, stages, now,
        )  # fmt: skip
        for alert in alerts:
            alert.data.merged_into = new_ids[alert.subject]
        customers.alerts += zip(raised.tolist(), alerts, strict=True)
    customers.erase(chosen, np.full(len(chosen), NEVER))

"""What a policy would do, worked out from the customers in Redis, or from a sample of a large shop's."""

from dataclasses import replace

import msgspec
import numpy as np

from churn_core.alerts.alert import RAISED
from churn_core.alerts.policy import PolicyChoices
from churn_core.alerts.scores import AT_RISK
from churn_core.errors import UserError
from churn_core.monitor.advance import NO_EVENTS, advance
from churn_core.monitor.customers import Context, Customers
from churn_core.monitor.replay import replay
from churn_core.times import WEEK
from churn_io.customers.transaction import read
from churn_io.store import Store

PREVIEW_SAMPLE = 20_000
PREVIEW_WEEKS = 4


class Preview(msgspec.Struct):
    at_risk: int
    alerts_a_week: float
    """How many alerts a week the policy would have raised in the last four weeks, not counting held-out ones."""


def preview(store: Store, context: Context, choices: PolicyChoices) -> Preview:
    context.require_model()
    if not context.monitoring:
        raise UserError("There is nothing to preview until monitoring has begun. See `churnwatch status`.")
    ids, scale = store.customers.sample_of_all(PREVIEW_SAMPLE)
    changed = replace(context, choices=choices, policy_version=context.generation + 1, capacity=0)
    tried = context if choices == context.choices else changed

    def look(customers: Customers) -> Preview:
        windows = customers.windows(np.arange(len(customers)))
        advance(customers, NO_EVENTS, tried)
        past = windows.as_log(customers.ids)
        alerts = replay(
            past,
            replace(tried, choices=choices.for_share(1 / scale)),
            context.clock - PREVIEW_WEEKS * WEEK,
            context.clock,
        )
        raised = sum(alert.type == RAISED and not alert.data.held_out for alert in alerts)
        a_week = min(scale * raised / PREVIEW_WEEKS, choices.alerts_per_week or np.inf)
        return Preview(round(scale * (customers.tracking["listed_as"] == AT_RISK).sum()), round(a_week, 1))

    return read(store, ids, context, look)

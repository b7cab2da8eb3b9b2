"""Turning the policy's actions into alerts. Only here are reasons worked out, so other events pay nothing."""

from churn_core.alerts.alert import TRIGGERS, make_alert
from churn_core.alerts.policy import Action, is_raise
from churn_core.arrays import Floats, Ints, Structs
from churn_core.explain.reasons import explain
from churn_core.monitor.records import Records
from churn_core.monitor.situation import Situation
from churn_core.times import DAY


def announce(
    records: Records, chosen: Ints, actions: Ints, now: Ints, risk: Floats, facts: Structs, situation: Situation
) -> None:
    """The records must still have their old statuses."""
    model, raised, last_row = situation.require_model(), is_raise(actions), facts["last_row"]
    explanations = iter(explain(model, records.windows.take(chosen[raised]), now[raised]) if raised.any() else [])
    unchecked = (last_row >= records.header["checked_at"][chosen]) & (last_row >= now - DAY) & (last_row < now)
    by_event = unchecked & (actions == Action.RAISE)
    for i, index in enumerate(chosen.tolist()):
        alert = make_alert(
            group=situation.group,
            customer=records.customers[index],
            sequence=int(records.status["sequence"][index]) + 1,
            trigger="event" if by_event[i] else TRIGGERS[int(actions[i])],
            now=int(now[i]),
            risk=float(risk[i]),
            facts=facts[i],
            rows=records.windows.counted(index),
            policy=situation.policy,
            model_version=model.card.version,
        )
        if raised[i]:
            alert.data.reasons, alert.data.attention = next(explanations)
        records.alerts.append((index, alert))

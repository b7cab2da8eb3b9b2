"""What the alert policy needs to know about a shop, measured once its network has been fitted."""

import msgspec
import numpy as np

from churn_core.definitions.base import TOP_FIFTH
from churn_core.errors import TooLittleHistory
from churn_core.events.log import EventLog
from churn_core.model.card import Card
from churn_core.model.scoring import Model
from churn_core.model.snapshot import Snapshot
from churn_core.times import DAY
from trainer.evaluation.protocol import labels_at

THRESHOLD_DAYS = (0, 7, 14, 21, 28)


def with_alert_levels(model: Model, log: EventLog, until: int) -> Card:
    """The `auto` threshold, the top fifth by spend and the spread of risk, from the last four weeks."""
    definition, regulars, keepable, everyone, spends = model.definition, [], [], [], []
    for days in THRESHOLD_DAYS:
        at = until - days * DAY
        snapshot = Snapshot.at(model, log, at)
        risk, facts = snapshot.risk(at), snapshot.facts
        active = definition.can_be_kept(facts, at)
        regulars.append(risk[active & ((facts["order_days"] > 1) | (not definition.waits_for_order))])
        keepable.append(risk[active])
        everyone.append(risk[snapshot.scored])
        spends.append(definition.usual_spend(facts)[active])
    if not any(map(len, everyone)):
        raise TooLittleHistory("Everyone has churned: no customer was left in the last four weeks of the events.")
    pooled, spend = np.concatenate(regulars if any(map(len, regulars)) else everyone), np.concatenate(spends)
    labels = labels_at(log, until - definition.horizon, definition, until)
    base_rate = max(float(pooled.mean()), labels.churned[labels.active].sum() / max(labels.active.sum(), 1))
    return msgspec.structs.replace(
        model.card,
        threshold=round(definition.auto_threshold(pooled, float(base_rate)), 6),
        high_spend=round(float(np.quantile(spend, TOP_FIFTH)), 2) if len(spend) else 0.0,
        risk_percentiles=np.percentile(np.concatenate(keepable) if len(spend) else pooled, range(1, 100))
        .round(6)
        .tolist(),
    )

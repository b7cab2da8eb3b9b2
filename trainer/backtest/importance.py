"""What the network relies on: the AUC lost when one group of its inputs is shuffled among customers."""

import numpy as np

from churn_core.events.log import EventLog
from churn_core.model import features as f
from churn_core.model.scoring import Model
from churn_core.model.snapshot import Snapshot
from trainer.evaluation.intervals import auc
from trainer.evaluation.protocol import outcomes_at

SHUFFLES = 5


def importance(model: Model, log: EventLog, cutoff: int) -> list[tuple[str, float]]:
    card, width = model.card, model.features.width
    groups = {
        "Time since the last order": [f.SINCE_EVENT, f.SINCE_ORDER],
        "Time as a customer": [f.TENURE],
        "Orders in all": [f.ORDER_DAYS, f.ORDERS],
        "Recent orders": list(range(f.RECENT_ORDER_DAYS, f.RECENT_SPEND)),
        "Spend": [f.SPEND, f.LAST_AMOUNT, *range(f.RECENT_SPEND, f.RECENT_BY_TYPE)],
        "Gaps between orders": [f.GAP_MEAN, f.GAP_VARIANCE, f.LAST_GAP],
        "Memory of the sequence": list(range(width, model.state_width)),
    }
    by_type = np.arange(f.RECENT_BY_TYPE, len(model.features.rates)).reshape(-1, len(f.TYPE_DECAYS)).tolist()
    groups |= {f"Events: {name}": columns for name, columns in zip(card.vocabulary.types[1:], by_type, strict=True)}
    traits = enumerate(card.vocabulary.traits, len(model.features.rates))
    groups |= {f"Trait: {trait.name}": [column] for column, trait in traits}

    outcomes, snapshot = outcomes_at(log, cutoff, card.horizon, card.churn), Snapshot.at(model, log, cutoff)
    states, last_row = snapshot.states[outcomes.active], snapshot.facts["last_row"][outcomes.active]
    rng, everyone = np.random.default_rng(0), np.ones(len(states))

    def quality(columns: list[int]) -> float:
        order, shuffled = rng.permutation(len(states)), states.copy()
        shuffled[:, columns] = states[order][:, columns]
        silent_since = last_row[order] if f.SINCE_ORDER in columns else last_row
        risk = model.risk(shuffled, silent_since, np.full(len(states), cutoff))
        return auc(outcomes.churned[outcomes.active], risk)(everyone)

    whole = quality([])
    losses = {name: whole - np.mean([quality(c) for _ in range(SHUFFLES)]) for name, c in groups.items() if c}
    return sorted(((name, float(loss)) for name, loss in losses.items()), key=lambda pair: -pair[1])[:12]

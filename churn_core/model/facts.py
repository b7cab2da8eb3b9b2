"""Plain facts about a customer, read off the window with no model."""

import statistics

import numpy as np

from churn_core.arrays import Ints, Mask, Structs
from churn_core.events.rows import CANCEL, ORDER, REFUND, SIGNUP, TRAIT
from churn_core.model.card import Churn
from churn_core.model.compiled import compiled
from churn_core.model.window import Windows
from churn_core.times import DAY, NEVER

FACTS = np.dtype(
    [
        ("last_row", "i8"),  # of any kind: the time at which the model's state stands
        ("last_event", "i8"),  # the customer's own doing, so not a profile update
        ("last_order", "i8"),
        ("last_signup", "i8"),
        ("last_cancel", "i8"),
        ("orders", "i8"),
        ("order_days", "i8"),
        ("usual_spend", "f8"),  # less refunds, in the horizon that ends at the last order
        ("has_traits", "?"),
    ]
)


def facts_of(windows: Windows, horizon: int) -> Structs:
    facts = np.zeros(len(windows), FACTS)
    _read_facts(windows.rows, windows.bounds, horizon, facts)
    return facts


def is_cancelled(facts: Structs) -> Mask:
    restarted = np.maximum(facts["last_order"], facts["last_signup"])
    cancelled: Mask = (facts["last_cancel"] != NEVER) & (facts["last_cancel"] >= restarted)
    return cancelled


def has_joined(facts: Structs) -> Mask:
    joined: Mask = (facts["last_order"] != NEVER) | (facts["last_signup"] != NEVER)
    return joined


def is_scored(facts: Structs, churn: Churn) -> Mask:
    """Who has a risk: a shop's buyers, or a subscription's current subscribers."""
    if churn == "cancel":
        return has_joined(facts) & ~is_cancelled(facts)
    bought: Mask = facts["last_order"] != NEVER
    return bought


def usual_gap_days(rows: Structs) -> int | None:
    """The median gap between one customer's order days."""
    gaps = np.diff(rows["time"][rows["kind"] == ORDER] // DAY)
    between_days = gaps[gaps > 0].tolist()
    return round(statistics.median(between_days)) if between_days else None


@compiled
def _read_facts(rows: Structs, bounds: Ints, horizon: int, out: Structs) -> None:
    for c in range(len(out)):
        facts = out[c]
        day = -1
        for i in range(bounds[c + 1] - 1, bounds[c] - 1, -1):
            row = rows[i]
            if row["ignored"]:
                continue
            at, kind = row["time"], row["kind"]
            facts["last_row"] = max(facts["last_row"], at)
            if kind == TRAIT:
                facts["has_traits"] = True
                continue
            facts["last_event"] = max(facts["last_event"], at)
            if kind == ORDER:
                facts["last_order"] = max(facts["last_order"], at)
                facts["orders"] += 1
                facts["order_days"] += at // DAY != day
                day = at // DAY
            elif kind == SIGNUP:
                facts["last_signup"] = max(facts["last_signup"], at)
            elif kind == CANCEL:
                facts["last_cancel"] = max(facts["last_cancel"], at)
        spend = 0.0
        for row in rows[bounds[c] : bounds[c + 1]]:
            if not row["ignored"] and 0 <= facts["last_order"] - row["time"] < horizon:
                spend += row["amount"] * (int(row["kind"] == ORDER) - int(row["kind"] == REFUND))
        facts["usual_spend"] = max(spend, 0.0)

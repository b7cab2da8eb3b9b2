"""Plain facts about a customer, read off the window with no model."""

import numpy as np

from churn_core.arrays import Ints, Mask, Structs
from churn_core.compiled import compiled
from churn_core.events.rows import CANCEL, ORDER, REFUND, SIGNUP, TRAIT
from churn_core.events.window import Windows
from churn_core.model.card import Churn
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


def facts_of(windows: Windows, horizon: int, chosen: Ints | None = None) -> Structs:
    chosen = np.arange(len(windows)) if chosen is None else chosen
    facts = np.zeros(len(chosen), FACTS)
    _read_facts(windows.rows, windows.bounds[chosen], windows.bounds[chosen + 1], horizon, facts)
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


def is_active(facts: Structs, churn: Churn, since: int) -> Mask:
    """Who can still be saved: current subscribers, or those who have ordered since a horizon ago."""
    active: Mask = is_scored(facts, churn) & ((facts["last_order"] >= since) | (churn == "cancel"))
    return active


def usual_gap_days(rows: Structs) -> int | None:
    """The median gap between one customer's order days."""
    return round(_median_gap(rows)) or None


@compiled
def _median_gap(rows: Structs) -> float:
    gaps = np.empty(len(rows), np.int64)
    count = previous = 0
    for row in rows:
        if row["kind"] == ORDER:
            day = row["time"] // DAY
            gaps[count] = day - previous
            count += 0 < previous < day
            previous = day
    return float(np.median(gaps[:count])) if count else 0.0


@compiled
def _read_facts(rows: Structs, starts: Ints, ends: Ints, horizon: int, out: Structs) -> None:
    latest = np.empty(TRAIT + 1, np.int64)
    for c in range(len(out)):
        latest[:] = NEVER
        orders = order_days = 0
        for i in range(starts[c], ends[c]):
            at, kind = rows[i]["time"], rows[i]["kind"]
            if not rows[i]["ignored"]:
                orders += kind == ORDER
                order_days += (kind == ORDER) & (at // DAY != latest[ORDER] // DAY)
                latest[kind] = at
        spend = 0.0
        for i in range(ends[c] - 1, starts[c] - 1, -1):
            row = rows[i]
            if row["time"] <= latest[ORDER] - horizon:
                break
            if not row["ignored"] and row["time"] <= latest[ORDER]:
                spend += row["amount"] * (int(row["kind"] == ORDER) - int(row["kind"] == REFUND))
        facts = out[c]
        facts["last_row"], facts["last_event"] = latest.max(), latest[:TRAIT].max()
        facts["last_order"], facts["last_signup"], facts["last_cancel"] = latest[ORDER], latest[SIGNUP], latest[CANCEL]
        facts["orders"], facts["order_days"] = orders, order_days
        facts["usual_spend"], facts["has_traits"] = max(spend, 0.0), latest[TRAIT] != NEVER

"""All that can be said about one customer."""

from collections.abc import Mapping

import msgspec
import numpy as np

from churn_core.alerts.alert import Attended, Reason
from churn_core.events.facts import usual_gap_days
from churn_core.events.rows import TRAIT
from churn_core.events.window import Windows
from churn_core.explain.reasons import explain
from churn_core.model.network import BIN_EDGES
from churn_core.model.scoring import Model
from churn_core.model.snapshot import Snapshot
from churn_core.times import NEVER, format_date, format_iso

CURVE_POINTS = 33
HISTORY_POINTS = 90
HISTORY_HORIZONS = 6


class PastEvent(msgspec.Struct):
    time: str
    type: str
    amount: float | None
    attention: float


class CustomerDetail(msgspec.Struct, kw_only=True):
    customer_id: str
    at: str
    model_version: str
    horizon_days: float
    orders: int
    last_order_at: str | None
    usual_gap_days: int | None
    usual_spend: float
    events: list[PastEvent]
    risk: float | None = None
    """None for a visitor, or a subscriber who has cancelled."""
    percentile: int | None = None
    """Among the active customers at the end of training."""
    value_at_risk: float | None = None
    expected_next_order: str | None = None
    """The mean date, should they order within the horizon."""
    reasons: list[Reason] = []
    attention: list[Attended] = []
    survival: list[tuple[float, float]] = []
    """Days from now, and the chance of no order (or no cancellation) until then."""
    risk_history: list[tuple[str, float]] = []
    """As today's model sees their past."""
    at_risk: bool = False
    standing: str = ""
    """Why they have been alerted, or have not."""


def detail_of(model: Model, customer: str, window: Windows, at: int, names: Mapping[int, str]) -> CustomerDetail:
    """`window` is this customer's alone."""
    now = np.array([at])
    window = window.where(~window.rows["ignored"]).before(now)
    snapshot = Snapshot.of(model, window)
    facts, card = snapshot.facts[0], model.card
    rows = zip(window.rows[["time", "name", "amount", "kind"]].tolist(), model.attention(window).tolist(), strict=True)
    detail = CustomerDetail(
        customer_id=customer,
        at=format_iso(at),
        model_version=card.version,
        horizon_days=card.horizon_days,
        orders=int(facts["orders"]),
        last_order_at=format_iso(facts["last_order"]) if facts["last_order"] != NEVER else None,
        usual_gap_days=usual_gap_days(window.rows),
        usual_spend=round(float(facts["usual_spend"]), 2),
        events=[
            PastEvent(format_iso(time), names.get(name, "other"), round(amount, 2) or None, round(weight, 4))
            for (time, name, amount, kind), weight in rows
            if kind != TRAIT
        ],
    )
    if not snapshot.scored[0]:
        return detail

    risk = float(snapshot.risk(at)[0])
    detail.risk, detail.value_at_risk = round(risk, 6), round(risk * float(facts["usual_spend"]), 2)
    if card.risk_percentiles:
        detail.percentile = int(np.searchsorted(card.risk_percentiles, risk))
    detail.reasons, detail.attention = explain(snapshot, window, now)[0]
    shares = np.linspace(0, 1, CURVE_POINTS)
    hazard = model.hazards(snapshot.states, snapshot.facts["last_row"], now)[0]
    survival = np.exp(-np.interp(shares, BIN_EDGES, np.append(0, hazard)))
    detail.survival = list(zip((shares * card.horizon_days).round(2).tolist(), survival.round(6).tolist(), strict=True))
    if card.churn == "inactivity" and survival[-1] < 1:
        share = np.average((shares[1:] + shares[:-1]) / 2, weights=-np.diff(survival))
        detail.expected_next_order = format_date(at + int(share * card.horizon))
    detail.risk_history = _risk_history(model, window, at, int(facts["last_event"]))
    return detail


def _risk_history(model: Model, window: Windows, at: int, last_event: int) -> list[tuple[str, float]]:
    start = max(int(window.pins["joined"][0]) + 1, last_event - HISTORY_HORIZONS * model.card.horizon)
    times = np.linspace(start, at, HISTORY_POINTS).astype(np.int64)
    past = Snapshot.of(model, window.take(np.zeros_like(times)).before(times))
    pairs = zip(times[past.scored].tolist(), past.risk(times)[past.scored].tolist(), strict=True)
    return [(format_iso(time), round(risk, 4)) for time, risk in pairs]

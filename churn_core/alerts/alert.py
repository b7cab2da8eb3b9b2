"""An alert as CRMs receive it: a CloudEvent 1.0 in structured JSON."""

import contextlib
import hashlib
import uuid
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from churn_core.alerts.policy import Action, Policy
from churn_core.arrays import Structs
from churn_core.events.facts import usual_gap_days
from churn_core.times import DAY, NEVER, days_in_words, format_iso

Kind = Literal["churnwatch.risk.raised", "churnwatch.risk.cleared"]
Trigger = Literal["silence", "event", "overdue", "order", "cancel", "recovered"]
RAISED: Kind = "churnwatch.risk.raised"
CLEARED: Kind = "churnwatch.risk.cleared"
CONTENT_TYPE = b"application/cloudevents+json; charset=UTF-8"

TRIGGERS: dict[int, Trigger] = {
    Action.RAISE: "silence",
    Action.RAISE_OVERDUE: "overdue",
    Action.CLEAR_ORDER: "order",
    Action.CLEAR_CANCEL: "cancel",
    Action.CLEAR_RECOVERED: "recovered",
}
_CLEAR_SUMMARIES = {"order": "Ordered again.", "cancel": "Cancelled.", "recovered": "Risk has fallen."}


class Reason(msgspec.Struct):
    fact: str
    """`silence`, `few_orders`, `slowing`, `small_order`, or the name of an event type or a trait."""
    text: str
    effect: float
    """How much lower the risk would be without this fact."""


class Attended(msgspec.Struct):
    type: str
    time: str
    weight: float


class AlertData(msgspec.Struct, kw_only=True):
    customer_id: str
    sequence: int
    risk: float
    threshold: float
    horizon_days: int | float
    trigger: Trigger
    orders: int
    last_order_at: str | None
    days_since_last_order: int | None
    usual_gap_days: int | None
    usual_spend: float
    value_at_risk: float
    summary: str
    reasons: list[Reason] = []
    attention: list[Attended] = []
    model_version: str
    held_out: bool = False
    alert_id: str | msgspec.UnsetType = msgspec.UNSET
    """On a clear: the id of the raise that it closes."""


class Alert(msgspec.Struct, kw_only=True):
    specversion: Literal["1.0"] = "1.0"
    id: str
    source: str
    type: Kind
    subject: str
    time: str
    datacontenttype: Literal["application/json"] = "application/json"
    data: AlertData


encode_alert = msgspec.json.Encoder().encode
decode_alert = msgspec.json.Decoder(Alert).decode


def alerts_among(records: Iterable[Any]) -> list[Alert]:
    """Passes over whatever else has been written to an alert topic."""
    alerts = []
    for record in records:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            alerts.append(decode_alert(record.value or b""))
    return alerts


def alert_id(group: str, customer: str, kind: Kind, sequence: int) -> str:
    digest = hashlib.sha256(msgspec.json.encode([group, customer, kind, sequence])).digest()
    return str(uuid.UUID(bytes=digest[:16], version=5))


def describe_silence(days: int | None, usual_gap: int | None) -> str:
    if days is None:
        return "No order yet."
    silence = f"No order for {days_in_words(days)}" if days else "Ordered in the last day"
    if usual_gap is None:
        return f"{silence}; no earlier order."
    return f"{silence}; usually every {usual_gap if usual_gap > 1 else 'day'}."


def make_alert(
    *,
    group: str,
    customer: str,
    sequence: int,
    trigger: Trigger,
    now: int,
    risk: float,
    facts: Any,
    rows: Structs,
    policy: Policy,
    model_version: str,
) -> Alert:
    """`facts` and `rows` are this one customer's."""
    kind = CLEARED if trigger in _CLEAR_SUMMARIES else RAISED
    last_order, spend = int(facts["last_order"]), float(facts["usual_spend"])
    days = max(now - last_order, 0) // DAY if last_order != NEVER else None
    gap, horizon_days = usual_gap_days(rows), policy.horizon / DAY
    data = AlertData(
        customer_id=customer,
        sequence=sequence,
        risk=round(risk, 6),
        threshold=policy.threshold,
        horizon_days=int(horizon_days) if horizon_days.is_integer() else horizon_days,
        trigger=trigger,
        orders=int(facts["orders"]),
        last_order_at=format_iso(last_order) if last_order != NEVER else None,
        days_since_last_order=days,
        usual_gap_days=gap,
        usual_spend=round(spend, 2),
        value_at_risk=round(risk * spend, 2),
        summary=_CLEAR_SUMMARIES.get(trigger) or describe_silence(days, gap),
        model_version=model_version,
        alert_id=alert_id(group, customer, RAISED, sequence - 1) if kind == CLEARED else msgspec.UNSET,
    )
    return Alert(
        id=alert_id(group, customer, kind, sequence),
        source=f"/churnwatch/{group}",
        type=kind,
        subject=customer,
        time=format_iso(now),
        data=data,
    )

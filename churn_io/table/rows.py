"""What a customer's row is. `columns_of` is the one definition, which the table sorts by and `rows_of` spells out."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import asdict

from churn_core.alerts.alert import days_left, standings
from churn_core.alerts.policy import at_risk_since, has_open_alert
from churn_core.alerts.scores import AT_RISK, LAPSED, NEW, SLIPPING, STAGE_NAMES, Stage
from churn_core.arrays import Floats, Ints, Mask, Structs
from churn_core.events.facts import SHORTEST_TRIAL, facts_of, has_joined, is_cancelled
from churn_core.explain.reasons import explain
from churn_core.explain.wording import silence_sentences, spend_sentences
from churn_core.model.card import Worth
from churn_core.model.forecast import worth_columns, worth_in
from churn_core.model.scoring import Snapshot
from churn_core.monitor.customers import Context, Customers
from churn_core.people import (
    Details,
    People,
    TeamAction,
    WorkState,
    cancellation_in_words,
    decisions_in,
    described,
    details_of,
    work_state,
    work_time,
)
from churn_core.times import DAY, NEVER, format_times
from churn_io.clock import wall_clock

NOBODY = People({}, {})
LAST_COLUMNS = (*Worth._fields, "as_of", "model_version")
"""These fields of a row come after all others, in every table that is written."""


class Row(Details, msgspec.Struct, kw_only=True, gc=False):
    customer_id: str
    risk: float | None
    """None for a subscriber who has cancelled, and for someone in the hold-out."""
    value_at_risk: float
    usual_spend: float
    orders: int
    days_since_last_order: int | None
    usual_gap_days: int | None
    alerted_at: str | None
    """When their open alert was raised. None if there is none, or they were marked silently."""
    stage: Stage | None
    """None for someone in the hold-out, who must not be contacted. Only a search and lists of revenue show them."""
    lapses_at: str | None
    last_order_at: str | None
    renews_at: str | None
    monthly_value: float | None
    reason: str = ""
    """The same sentences as in an alert's summary, and then any about a computed segment. Often empty if active."""
    priority: float = 0.0
    """The value at risk, times the share of the time to act that is left."""
    days_left: int | None = None
    """The days before the customer lapses, or before a subscriber renews."""
    expected_spend_90d: float | None = None
    expected_spend_365d: float | None = None
    """Like `next_order_at`, these are None in the hold-out, and under a model that has no forecast."""
    next_order_at: str | None = None
    total_spend: float = 0.0
    first_order_at: str | None = None
    as_of: str = ""
    model_version: str = ""
    work: WorkState = "open"
    last_action: TeamAction | None = None


def latest_moments(facts: Structs, clock: Ints | int) -> Ints:
    """When to score customers for display.

    Events just ahead of the clock count, as whoever asks has often just sent one.
    """
    after_events: Ints = facts["last_row"] + 1
    return np.where(clock == NEVER, after_events, after_events.clip(clock, clock + DAY))


class Scored(NamedTuple):
    """Those of some customers who have ordered or signed up. Everything here has an entry for each of them."""

    places: Ints
    """Their indexes among all the customers."""
    snapshot: Snapshot
    now: Ints
    has_risk: Mask
    columns: dict[str, Any]


def columns_of(customers: Customers, context: Context, at: Ints | int) -> Scored:
    """Each customer as they stand after their events before `at`.

    A risk is the model's last step on the state that the worker stored, so no history is gone through again. Nothing
    that would give away a risk is filled in for the hold-out, except the expected spend, which totals need.
    """
    policy = context.policy
    definition = policy.definition
    places = np.flatnonzero(has_joined(customers.facts))
    now = (np.zeros(len(customers), np.int64) + at)[places]
    snapshot = customers.snapshot(context.require_model(), places, now)
    facts = snapshot.facts
    status = customers.status.take(places)
    hidden = policy.hidden(customers.ids, customers.status)[places]
    has_risk = snapshot.scored & ~hidden
    risk = np.where(has_risk, snapshot.risk(now), 0)
    cancelled = is_cancelled(facts)
    # Someone who has signed up at a shop and never ordered has no silence that could reach a limit.
    stages = np.where(snapshot.scored | cancelled, policy.stages(status, facts, risk, now), NEW)
    lapsed = stages == LAPSED
    # No event says that a sign-up is a trial. Where subscribers have trials, it is one until the first payment.
    has_trials = snapshot.model.card.trial_days > 0
    unpaid = has_trials & (facts["first_paid_at"] == NEVER)
    value = np.where(unpaid & cancelled, 0, _worth(customers, places, snapshot)).round(2)
    joined_at = customers.summary["joined_at"][places]
    columns = {
        "stage": stages.astype(np.uint8),
        # Under `inactivity`, whoever was raised stays on the at-risk list when they lapse.
        "on_the_list": policy.on_the_list(status, facts, now) & ~hidden,
        "held_out": hidden,
        "alerted": has_open_alert(status) & ~hidden,
        "risk": risk.round(6),
        "value": value,
        "value_at_risk": (risk.round(6) * value).round(2),
        "priority": np.where(has_risk, policy.priorities(facts, risk, now), 0).round(2),
        "days_silent": np.where(facts["orders"], np.maximum(now - facts["last_order"], 0) // DAY, 0).astype(np.int32),
        "days_left": np.array(days_left(definition, facts, now), np.float32),  # NaN, which sorts last, for no deadline
        "renews_at": definition.next_renewals(facts, now),
        "at_risk_at": np.where(hidden, NEVER, at_risk_since(status)),
        "lapsed_at": np.where(lapsed, np.where(cancelled, facts["last_cancel"], definition.lapses_at(facts)), NEVER),
        "joined_at": joined_at,
        "first_time": (facts["order_days"] == 1) & (not definition.renews_by_itself),
        "unpaid": unpaid,
        "converted": has_trials & (facts["first_paid_at"] >= joined_at + SHORTEST_TRIAL),
        **worth_columns(snapshot, now),
    }
    columns["next_order_at"][hidden] = NEVER
    return Scored(places, snapshot, now, has_risk, columns)


def _worth(customers: Customers, places: Ints, snapshot: Snapshot) -> Floats:
    """Each customer's usual spend. A subscriber who has cancelled counts for what they paid until then."""
    definition = snapshot.model.definition
    values = definition.usual_spend(snapshot.facts).astype(np.float64)
    if len(gone := np.flatnonzero(is_cancelled(snapshot.facts) & ~snapshot.scored)):
        before = customers.windows(places[gone]).before(snapshot.facts["last_cancel"][gone])
        values[gone] = definition.usual_spend(facts_of(before))
    return values


def rows_of(
    customers: Customers, context: Context, at: Ints | int, people: People = NOBODY, *, with_reasons: bool = True
) -> list[Row]:
    """A row for each customer who has ordered or signed up."""
    definition = context.policy.definition
    scored = columns_of(customers, context, at)
    facts = scored.snapshot.facts
    column = {name: values.tolist() for name, values in scored.columns.items()}
    has_risk = scored.has_risk.tolist()
    raised_at = format_times(customers.status["raised_at"][scored.places])
    deadlines = days_left(definition, facts, scored.now)
    reasons = _reasons(customers, scored) if with_reasons else {}
    cancelled = is_cancelled(facts).tolist()
    now = work_time(context.clock, wall_clock())
    worth = worth_in(scored.columns)
    as_of = format_times(scored.now)
    rows = []
    for n, (place, standing) in enumerate(
        zip(scored.places.tolist(), standings(definition, facts, scored.now), strict=True)
    ):
        customer = customers.ids[place]
        fields = people.fields_of(customer)
        standing.usual_spend = column["value"][n]
        row = Row(
            customer_id=customer,
            risk=column["risk"][n] if has_risk[n] else None,
            value_at_risk=column["value_at_risk"][n],
            alerted_at=raised_at[n] if column["alerted"][n] else None,
            stage=None if column["held_out"][n] else STAGE_NAMES[column["stage"][n]],
            reason=reasons.get(n, ""),
            priority=column["priority"][n],
            days_left=deadlines[n] if has_risk[n] else None,
            as_of=as_of[n],
            model_version=scored.snapshot.model.card.version,
            **worth[n]._asdict(),
            **asdict(standing),
            **(asdict(details_of(customer, fields)) if fields or "@" in customer else {}),
        )
        if column["held_out"][n]:
            row.expected_spend_90d = row.expected_spend_365d = None
        if cancelled[n] and not has_risk[n]:
            row.reason = cancellation_in_words(fields, int(facts["last_cancel"][n]))
        if row.stage and customer in people.computed:
            row.reason = f"{row.reason} {people.computed[customer].sentence}".strip()
        if actions := people.work.get(customer):
            row.work = work_state(actions, definition, int(facts["last_order"][n]), now)
            row.last_action = next(reversed(described(decisions_in(actions))), None)
        rows.append(row)
    return rows


def _reasons(customers: Customers, scored: Scored) -> dict[int, str]:
    """Why each customer who is slipping, at risk or lapsed is so, and how a first-time buyer stands, by their place."""
    stages = np.where(scored.has_risk, scored.columns["stage"], NEW)
    reasons: dict[int, str] = {}
    if len(some := np.flatnonzero((stages == SLIPPING) | (stages == AT_RISK))):
        explanations = explain(scored.snapshot.take(some), customers.windows(scored.places[some]), scored.now[some])
        reasons |= {place: each.summary for place, each in zip(some.tolist(), explanations, strict=True)}
    first_time = scored.has_risk & scored.columns["first_time"] & (stages == NEW)
    if len(some := np.flatnonzero((stages == LAPSED) | first_time)):
        facts = scored.snapshot.facts.take(some)
        sentences = silence_sentences(facts, scored.now[some]), spend_sentences(scored.snapshot.model.card, facts)
        reasons |= {
            n: f"{silence} {spend}".strip() for n, silence, spend in zip(some.tolist(), *sentences, strict=True)
        }
    return reasons

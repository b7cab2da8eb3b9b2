"""Customers as rows: what the score table and the at-risk list say about each."""

from collections.abc import Iterable, Mapping

import msgspec
import numpy as np

from churn_core.alerts.alert import days_left, standings
from churn_core.alerts.policy import has_open_alert
from churn_core.alerts.scores import AT_RISK, LAPSED, SLIPPING, STAGE_NAMES, Stage
from churn_core.arrays import Floats, Ints, Structs
from churn_core.definitions.base import Definition
from churn_core.events.facts import facts_of, has_joined, is_cancelled
from churn_core.events.notes import Note
from churn_core.explain.reasons import explain
from churn_core.explain.wording import silence_sentences, spend_sentences
from churn_core.monitor.customers import Context, Customers
from churn_core.people import Details, TeamAction, WorkState, actions_in, cancellation_in_words, details_of, work_state
from churn_core.times import DAY, NEVER, format_date, format_times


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
    """The same sentences as in an alert's summary. Empty for a customer who is new or active."""
    priority: float = 0.0
    """The value at risk, times the share of the time to act that is left."""
    days_left: int | None = None
    """The days before the customer lapses, or before a subscriber renews."""
    work: WorkState = "open"
    last_action: TeamAction | None = None


def latest_moments(facts: Structs, clock: int) -> Ints:
    """When to score customers for display.

    Events just ahead of the clock count, as whoever asks has often just sent one.
    """
    after_events: Ints = facts["last_row"] + 1
    return after_events if clock == NEVER else after_events.clip(clock, clock + DAY)


def rows_of(
    customers: Customers, context: Context, at: Ints | int, *, only_listed: bool = False, with_reasons: bool = True
) -> list[Row]:
    """A row for each customer who has a risk, from the events before `at`. The control group is left out."""
    policy = context.policy
    now = np.zeros(len(customers), np.int64) + at
    wanted = has_joined(customers.facts) & ~policy.hidden(customers.ids, customers.status)
    if only_listed:
        wanted &= policy.on_the_list(customers.status, customers.facts, now)
    chosen = np.flatnonzero(wanted)
    snapshot = customers.snapshot(context.require_model(), chosen, now[chosen])
    chosen = chosen[snapshot.scored]
    snapshot = snapshot.take(np.flatnonzero(snapshot.scored))
    now = now[chosen]
    status = customers.status.take(chosen)
    risk = snapshot.risk(now)
    stages = policy.stages(status, snapshot.facts, risk, now)
    priorities = policy.priorities(snapshot.facts, risk, now).round(2)
    columns = (each.tolist() for each in (chosen, risk.round(6), priorities, stages, has_open_alert(status)))
    rows = [
        Row(
            customer_id=customers.ids[index],
            risk=value,
            value_at_risk=round(value * standing.usual_spend, 2),
            alerted_at=raised_at if alerted else None,
            stage=STAGE_NAMES[stage],
            priority=priority,
            **msgspec.structs.asdict(standing),
        )
        for index, value, priority, stage, alerted, standing, raised_at in zip(
            *columns, standings(policy.definition, snapshot.facts, now), format_times(status["raised_at"]), strict=True
        )
    ]
    for row, days in zip(rows, days_left(policy.definition, snapshot.facts, now), strict=True):
        row.days_left = days
    if with_reasons and len(some := np.flatnonzero((stages == SLIPPING) | (stages == AT_RISK))):
        explanations = explain(snapshot.take(some), customers.windows(chosen[some]), now[some])
        for place, explanation in zip(some.tolist(), explanations, strict=True):
            rows[place].reason = explanation.summary
    if with_reasons and len(some := np.flatnonzero(stages == LAPSED)):
        facts = snapshot.facts.take(some)
        sentences = silence_sentences(facts, now[some]), spend_sentences(policy.definition, facts)
        for place, silence, spend in zip(some.tolist(), *sentences, strict=True):
            rows[place].reason = f"{silence} {spend}".strip()
    return rows


def rows_without_risk(customers: Customers, context: Context, now: Ints) -> list[Row]:
    """A row for each customer whom `rows_of` leaves out: those in the hold-out, and subscribers who have cancelled."""
    definition = context.policy.definition
    hidden = context.policy.hidden(customers.ids, customers.status)
    chosen = np.flatnonzero(has_joined(customers.facts) & (hidden | ~definition.has_risk(customers.facts)))
    facts = customers.facts.take(chosen)
    values = worth(customers, definition)[chosen].round(2).tolist()
    rows = []
    for place, standing in enumerate(standings(definition, facts, now[chosen])):
        standing.usual_spend = values[place]
        cancelled = is_cancelled(facts[place : place + 1])[0]
        rows.append(
            Row(
                customer_id=customers.ids[chosen[place]],
                risk=None,
                value_at_risk=0.0,
                alerted_at=None,
                stage=None if hidden[chosen[place]] else "lapsed" if cancelled else "new",
                reason=f"Cancelled on {format_date(facts['last_cancel'][place])}." if cancelled else "",
                **msgspec.structs.asdict(standing),
            )
        )
    return rows


def worth(customers: Customers, definition: Definition) -> Floats:
    """Each customer's usual spend. A subscriber who has cancelled counts for what they paid until then."""
    values = definition.usual_spend(customers.facts).astype(np.float64)
    if definition.renews_by_itself and len(gone := np.flatnonzero(is_cancelled(customers.facts))):
        before = customers.windows(gone).before(customers.facts["last_cancel"][gone])
        values[gone] = definition.usual_spend(facts_of(before))
    return values


def add_people(
    rows: Iterable[Row], customers: Customers, notes: Mapping[str, list[Note]], context: Context, now: int
) -> None:
    """Give each row its customer's details, and say where the team's work on them stands at `now`."""
    last_orders = dict(zip(customers.ids, customers.facts["last_order"].tolist(), strict=True))
    for row in (row for row in rows if row.customer_id in notes or "@" in row.customer_id):
        theirs = notes.get(row.customer_id, [])
        for field, value in msgspec.structs.asdict(details_of(row.customer_id, theirs)).items():
            setattr(row, field, value)
        if row.risk is None and row.reason:
            cancelled_at = int(customers.facts["last_cancel"][customers.ids.index(row.customer_id)])
            row.reason = cancellation_in_words(theirs, cancelled_at)
        if actions := actions_in(theirs):
            row.work = work_state(theirs, context.policy.definition.case_starts(last_orders[row.customer_id], now), now)
            row.last_action = actions[-1]

"""One customer in Redis, for people to read."""

from datetime import UTC, tzinfo

import numpy as np
from msgspec.structs import asdict, replace

from churn_core.alerts.policy import COOLING, LEFT_OUT, MARKED, QUEUED
from churn_core.alerts.scores import STAGE_NAMES
from churn_core.errors import UserError
from churn_core.events.facts import is_cancelled
from churn_core.explain.detail import CustomerDetail, detail_of
from churn_core.model.forecast import worth_in
from churn_core.model.renewals import trust_in_network
from churn_core.monitor.customers import Context, Customers
from churn_core.people import (
    cancel_reason,
    cancellation_in_words,
    described,
    details_of,
    work_state,
    work_time,
)
from churn_core.spending import spend_by_month
from churn_core.times import DAY, FOREVER, days_in_words, format_date
from churn_io.clock import wall_clock
from churn_io.customers.people import identities_of, read_people
from churn_io.customers.transaction import read
from churn_io.store import Store
from churn_io.table.rows import columns_of, latest_moments

MONTHS_SHOWN = 24
HELD_OUT = (
    "In the hold-out, so no risk is shown. Do not contact them to keep them, or the effect of alerts cannot be "
    "measured. Ordinary service and your usual mailings are fine."
)
FEW_RENEWALS = " Few customers or none have reached a renewal on this billing period, so the risk is a rough estimate."


class UnknownCustomer(UserError):
    pass


def look_up(store: Store, context: Context, customer: str, zone: tzinfo = UTC) -> CustomerDetail:
    """Describe one customer, who may be given by any of their ids. Calendar months are those of `zone`."""
    identities = identities_of(store, [asked := customer])
    customer = identities.id_in_use(customer)

    def look(customers: Customers) -> CustomerDetail:
        if not customers.exists[0]:
            raise UnknownCustomer(
                f"There is no customer {asked!r}. Give a whole id. Its case matters, unless it is an e-mail address."
            )
        policy = context.policy
        status = customers.status
        facts = customers.facts
        at = latest_moments(facts, context.clock)
        hidden = bool(policy.hidden(customers.ids, status)[0])
        window = customers.windows(np.array([0]))
        names = store.control.names()
        detail = detail_of(context.require_model(), customer, window, int(at[0]), names, with_risk=not hidden)
        detail.held_out = hidden
        detail.threshold = None if hidden else float(policy.thresholds(facts)[0])
        detail.standing = HELD_OUT if hidden else _standing(detail, customers, context, int(at[0]), store)
        columns = columns_of(customers, context, at).columns
        for worth in worth_in(columns):
            shown = worth._replace(expected_spend_90d=None, expected_spend_365d=None) if hidden else worth
            detail = replace(detail, **shown._asdict())
        detail.spend_by_month = spend_by_month(window.counted(0), int(at[0]), zone, MONTHS_SHOWN)
        if detail.risk is not None:
            if trust_in_network(context.require_model().card, facts, at)[0] < 0.5:
                detail.standing += FEW_RENEWALS
            detail.at_risk = bool(columns["on_the_list"][0])
            detail.stage = STAGE_NAMES[columns["stage"][0]]
        if detail.stage == "lapsed" and detail.lapses_at:
            detail.why_lapsed = _why_lapsed(
                detail, int(policy.definition.lapses_at(facts)[0]), int(facts["last_order"][0])
            )
        people = read_people(store, [customer])
        fields = people.fields_of(customer)
        if customer in people.computed and not hidden:
            detail.against_last_year = people.computed[customer].sentence
        actions = people.work.get(customer, [])
        now = work_time(context.clock, wall_clock())
        detail.other_ids = sorted(identities.groups.keys() - {customer})
        if is_cancelled(facts)[0]:
            detail.cancel_reason = cancel_reason(fields, int(facts["last_cancel"][0]))
            detail.standing = cancellation_in_words(fields, int(facts["last_cancel"][0]))
            if hidden:
                detail.standing += f" {HELD_OUT}"
            detail.stage = None if hidden else "lapsed"
        detail.actions = described(actions)
        detail.work = work_state(actions, policy.definition, int(facts["last_order"][0]), now)
        detail.alerts = [] if hidden else store.past_alerts.of([customer, *detail.other_ids])
        return replace(detail, **asdict(details_of(customer, fields)))

    return read(store, [customer], context, look)


def _why_lapsed(detail: CustomerDetail, lapsed_at: int, last_order: int) -> str:
    limit = days_in_words(round((lapsed_at - last_order) / DAY))
    usual = f" They used to order every {days_in_words(gap)}." if (gap := detail.usual_gap_days) else ""
    return (
        f"They lapsed on {format_date(lapsed_at)}, because they had placed no order in the {limit} since "
        f"{format_date(last_order)}, which was their limit.{usual}"
    )


def _standing(detail: CustomerDetail, customers: Customers, context: Context, at: int, store: Store) -> str:
    """A sentence that says why the customer has been alerted, or has not."""
    policy = context.policy
    facts = customers.facts
    status = customers.status[0]
    too_late = bool(np.all(at >= policy.definition.raises_until(facts)))
    lapsed = f" They lapsed on {(detail.lapses_at or '')[:10]}." if too_late else ""
    if status["unsent"] == MARKED:
        advice = " `churnwatch announce` sends one." if policy.definition.too_late_at(facts)[0] > at else ""
        return f"At risk since before monitoring began or the policy changed, so no alert was sent.{lapsed}{advice}"
    if status["unsent"] == QUEUED:
        return (
            f"At risk, but left out so far for capacity: the limit of {policy.alerts_per_week or 0:,} alerts a week "
            "has gone to customers with more to keep. They are alerted if room comes in time."
        )
    if status["unsent"] == COOLING:
        return f"At risk again. They were alerted on {format_date(status['raised_at'])}, so the next alert waits."
    if status["unsent"] == LEFT_OUT:
        return f"Left out for capacity: the limit on alerts a week went to customers with more to keep.{lapsed}"
    if status["at_risk"]:
        why = (
            "risk met the threshold"
            if status["clear_below"]
            else "a top customer had gone a whole horizon with no order"
        )
        return f"Alerted on {format_date(status['raised_at'])}, when {why}.{lapsed}"
    if detail.risk is None:
        return "Not scored: they have not ordered."
    if facts["paused"][0]:
        return "No alert: their subscription is paused."
    if not policy.first_time_buyers and facts["order_days"][0] < 2:
        return f"No alert: the policy leaves out first-time buyers.{lapsed}"
    if too_late:
        return _why_too_late(customers, context, store.control.read().time.exported) + lapsed
    if detail.risk < (threshold := policy.thresholds(facts)[0]):
        whose = f"their threshold of {threshold:.0%}, which goes by their value"
        return f"No alert: risk is below {whose if policy.leaver_value else f'the threshold of {threshold:.2f}'}."
    if detail.risk < policy.risk_needed(facts)[0]:
        return f"No alert: the value at risk is below the policy's least, {policy.min_value:,.2f}."
    earliest = int(policy.earliest_raise(customers.status, facts)[0])
    if earliest >= FOREVER:
        return "No alert: they have been alerted once in this silence already."
    if (trusted_from := int(np.max(policy.trusted_from(facts)))) >= FOREVER:
        return "No alert: they may well have ordered while orders were missing. See `churnwatch status`."
    waits = {
        "they ordered or were alerted only lately": earliest,
        "they are still within their usual gap": int(policy.definition.silence_counts_from(facts)[0]),
        "part of their silence fell while orders were missing": trusted_from,
        "alerts that only a new model or a late event brings wait their turn": int(status["not_before"]),
    }
    why, until = max(waits.items(), key=lambda wait: wait[1])
    if until > at:
        return f"No alert before {format_date(until)}: {why}."
    return "Over the threshold. The alert waits for the clock, or for a hold to end: see `churnwatch status`."


def _why_too_late(customers: Customers, context: Context, exported: int) -> str:
    """Why someone who can no longer be raised has no open alert. `exported` is how far the imports reach."""
    policy = context.policy
    facts = customers.facts
    raised_at = int(customers.status["raised_at"][0])
    last_chance = np.max(policy.definition.raises_until(facts))
    if raised_at > facts["last_order"][0]:
        return f"Alerted on {format_date(raised_at)}. That alert was cleared, and they have not ordered since."
    if last_chance <= context.since:
        return f"No alert: it was too late for one when monitoring began, on {format_date(context.since)}."
    if (needed := policy.risk_needed(facts)[0]) >= 1:
        return f"No alert: their usual spend is below the policy's least value at risk, {policy.min_value:,.2f}."
    if last_chance <= exported:
        return "No alert: it was too late for one by the time that the next export was imported."
    return f"No alert: their risk did not reach {needed:.0%} in time, or alerts were held when it did."

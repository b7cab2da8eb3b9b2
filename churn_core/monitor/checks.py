"""Checking customers against the policy, and setting each one's next check."""

import numpy as np

from churn_core.alerts.lookahead import next_action
from churn_core.alerts.policy import Action, after, is_raise
from churn_core.alerts.scores import UNSCORED
from churn_core.arrays import Floats, Ints, Mask, Structs
from churn_core.events.facts import facts_of, has_joined
from churn_core.events.window import VISITOR_MEMORY
from churn_core.model.snapshot import Snapshot
from churn_core.monitor.announcing import announce, reband
from churn_core.monitor.context import Context
from churn_core.monitor.customers import Records
from churn_core.shares import stable_fractions
from churn_core.times import FOREVER, HOUR, MINUTE, NEVER, WEEK

ALLOWANCE = MINUTE
"""How far ahead of the clock an event may be and still raise an alert at once."""
RECHECK = 12 * HOUR
SWAP_SPREAD = WEEK


def expiry(facts: Structs, context: Context) -> Ints:
    """When a record goes. A visitor's goes once the model ignores their visits, so no risk changes."""
    dormant = facts["last_row"] + context.dormant_after if context.dormant_after else FOREVER
    return np.where(has_joined(facts) | facts["has_traits"], dormant, facts["last_row"] + VISITOR_MEMORY + WEEK)


def check_due(records: Records, context: Context) -> None:
    """Check whoever is due, or was last checked under another model."""
    header = records.header
    due = (header["due"] <= context.clock) | (header["epoch"] != context.epoch)
    check_at_clock(records, due & records.exists, context)


def check_at_clock(records: Records, wanted: Mask, context: Context) -> None:
    chosen = np.flatnonzero(wanted)
    if len(chosen):
        check(records, chosen, np.full(len(chosen), context.clock), context, look_ahead=True)


def check(records: Records, chosen: Ints, now: Ints, context: Context, *, look_ahead: bool) -> None:
    model, policy, header = context.require_model(), context.policy, records.header
    facts, status = facts_of(records.windows, policy.horizon, chosen), records.status.take(chosen)
    # A clear is not dated before its raise, nor before the order or the cancellation that brings it.
    now = np.where(status["at_risk"], np.maximum(now, status["raised_at"]), now)
    ended = np.maximum(facts["last_order"], facts["last_cancel"]) + 1
    now = np.where(policy.settled(status, facts), np.maximum(now, ended), now)
    # Risk comes from the events before `now`. The policy also heeds an order or a cancellation after it.
    snapshot = records.snapshot(model, chosen, now)
    risk = snapshot.risk(now)
    actions = policy.decide(status, facts, risk, now)
    expires = expiry(facts, context)
    gone = expires <= context.clock
    actions[gone | (is_raise(actions) & ~snapshot.scored)] = Action.NONE

    silently = _raised_in_the_past(records, chosen, is_raise(actions), facts, context)
    put_off = _spread_after_swap(records, chosen, is_raise(actions) & ~silently, now, status, context)
    sending = is_raise(actions) & ~silently & ~put_off
    if wave := sending.sum() > context.room:
        records.wave = context.room > 0
    held = sending & (wave | (now > context.clock + ALLOWANCE))
    actions[put_off | held] = Action.NONE

    new_status = after(status, actions, facts, now, silently)
    raised = np.flatnonzero(is_raise(actions))
    new_status["held_out"][raised] = context.held_out([records.customers[i] for i in chosen[raised].tolist()])
    records.status[chosen] = new_status
    sent = np.flatnonzero(new_status["sequence"] != status["sequence"])
    if len(sent):
        announce(
            records,
            chosen[sent],
            actions[sent],
            now[sent],
            risk[sent],
            facts.take(sent),
            snapshot.take(sent),
            context,
        )

    # Events ahead of the clock have set the band already, from a later risk than this.
    current = (facts["last_row"] < now) | (header["band"][chosen] == UNSCORED)
    reband(records, chosen[current], now[current], risk[current], snapshot.scored[current], context)

    due = _next_check(snapshot, new_status, facts, risk, now, context, look_ahead)
    if not look_ahead:
        # Keeping a sooner check means that a stream of events cannot put it off for ever.
        standing = np.where(header["due"][chosen] > now, header["due"][chosen], FOREVER)
        due = np.minimum(due, standing)
    due = np.where(held, now, np.minimum(due, expires))
    header["due"][chosen], header["epoch"][chosen] = due, context.epoch
    header["checked_at"][chosen[~held]] = now[~held]
    header["risk"][chosen], header["value_at_risk"][chosen] = risk, risk * facts["usual_spend"]
    records.changed[chosen] = True
    if gone.any():
        records.erase(chosen[gone], np.where(has_joined(facts), facts["last_row"] + 1, NEVER)[gone])


def _raised_in_the_past(records: Records, chosen: Ints, raising: Mask, facts: Structs, context: Context) -> Mask:
    """Of those about to be raised, who was at risk already when monitoring began."""
    status, since = records.status.take(chosen), context.since
    recovered_meanwhile = (status["last_order"] == facts["last_order"]) & (status["last_order"] != NEVER)
    suspects: Mask = raising & (facts["last_order"] < since) & ~recovered_meanwhile
    if suspects.any():
        then = np.full(int(suspects.sum()), since)
        past = records.snapshot(context.require_model(), chosen[suspects], then)
        suspects[suspects] = is_raise(context.policy.decide(status[suspects], past.facts, past.risk(then), then))
    return suspects


def _spread_after_swap(
    records: Records, chosen: Ints, raising: Mask, now: Ints, status: Structs, context: Context
) -> Mask:
    """Put off the raises that only new weights bring, but never past the old model's own next check."""
    epoch, old_due = records.header["epoch"][chosen], records.header["due"][chosen]
    put_off: Mask = raising & (epoch != context.epoch) & (epoch != 0) & (old_due > now)
    if put_off.any():
        turns = stable_fractions([records.customers[index] for index in chosen[put_off].tolist()], "swap")
        turn = now[put_off] + 1 + (turns * SWAP_SPREAD).astype(np.int64)
        status["not_before"][put_off] = np.minimum(turn, old_due[put_off])
    return put_off


def _next_check(
    snapshot: Snapshot, status: Structs, facts: Structs, risk: Floats, now: Ints, context: Context, look_ahead: bool
) -> Ints:
    policy = context.policy
    earliest = np.where(status["at_risk"], 0, policy.earliest_raise(status, facts))
    if not look_ahead:
        return np.where(earliest > now, earliest, now + RECHECK)

    def risk_at(customers: Ints, times: Ints) -> Floats:
        return snapshot.risk(times, customers)

    due = next_action(policy, status, facts, risk, risk_at, now)
    # The look-ahead knew nothing of events dated after `now`: look again as the clock reaches them.
    ahead = facts["last_row"] >= now
    again = np.maximum(np.minimum(facts["last_row"] + 1, now + RECHECK), earliest)
    return np.maximum(np.where(ahead, np.minimum(due, again), due), now + 1)

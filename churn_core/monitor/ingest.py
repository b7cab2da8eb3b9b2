"""The hot path: what new events do to their customers' records."""

import numpy as np

from churn_core.arrays import Ints, Mask, Structs
from churn_core.events.facts import facts_of, has_joined, is_scored
from churn_core.events.log import EventLog
from churn_core.events.window import REWRITTEN
from churn_core.model.scoring import Model
from churn_core.monitor.announcing import reband
from churn_core.monitor.checks import ALLOWANCE, check, expiry
from churn_core.monitor.context import Context
from churn_core.monitor.customers import Records
from churn_core.times import HOUR

MOST_STEPS = 64
"""A customer who needs more recurrent steps than this is left stale, for the next check or read."""
SETTLING = HOUR
"""The wait before acting on late events, in case they are the start of a backfill."""


def ingest(records: Records, log: EventLog, context: Context) -> None:
    done = absorb(records, log)
    model = context.model
    if model is None:
        return
    facts = facts_of(records.windows, model.card.horizon)
    _step(records, model, done, has_joined(facts))
    _follow_up(records, facts, context)


def absorb(records: Records, log: EventLog) -> Ints:
    """Merge the events into the windows, and give the number of rows that each state still covers."""
    before, erased_before = records.windows, records.header["erased_before"]
    if erased_before.any():
        log = log.where(log.rows["time"] >= erased_before[log.owners])
    records.windows, intact = before.merge(log)
    records.changed |= (intact != records.windows.lengths) | (records.windows.pins != before.pins)
    records.stored_rows = np.where(intact == REWRITTEN, 0, records.stored_rows)
    done = np.where(records.fresh & (intact != REWRITTEN), intact, 0)
    records.fresh &= done == records.windows.lengths
    return done


def _step(records: Records, model: Model, done: Ints, joined: Mask) -> None:
    lengths = records.windows.lengths
    stepping = records.changed & ~records.fresh & joined & (lengths - done <= MOST_STEPS)
    restarting = stepping & (done == 0)
    records.states[restarting] = model.blank(1)
    records.states = model.advance(records.states, records.windows, np.where(stepping, done, lengths))
    records.fresh |= stepping


def _follow_up(records: Records, facts: Structs, context: Context) -> None:
    """Decide now where that is safe and could matter; set everyone else a cheap first check."""
    policy, clock, header, status = context.policy, context.clock, records.header, records.status
    newest = facts["last_row"] + 1
    timely = records.fresh & (np.abs(newest - clock) <= ALLOWANCE)
    now = np.where(timely, np.maximum(newest, clock), clock)
    earliest = np.where(status["at_risk"], 0, policy.earliest_raise(status, facts))

    settled = policy.settled(status, facts) != 0
    swapped = (header["epoch"] != context.epoch) & (header["epoch"] != 0)
    urgent = records.changed & (settled | swapped | (timely & (now >= earliest))) & context.monitoring

    # An event dated far ahead must not put off the check that a late one, in the same batch, calls for.
    first_check = np.where(records.fresh & (newest > clock), newest, clock + SETTLING)
    first_check = np.minimum(first_check, clock + 12 * SETTLING)
    due = np.maximum(np.minimum(np.where(swapped, clock, header["due"]), first_check), earliest)
    due = np.minimum(due, expiry(facts, context))
    waiting = records.changed & ~urgent
    header["due"][waiting], header["epoch"][waiting] = due[waiting], context.epoch
    news = np.flatnonzero(waiting & records.fresh & context.monitoring)
    if len(news):
        at, known = np.maximum(newest[news], clock), facts.take(news)
        risk = context.require_model().risk(records.states[news], known["last_row"], at)
        reband(records, news, at, risk, is_scored(known, policy.churn), context)
    if urgent.any():
        check(records, np.flatnonzero(urgent), now[urgent], context, look_ahead=False)

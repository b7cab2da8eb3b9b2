"""Reading customers from Redis into the table's columns."""

from typing import Any

import numpy as np
import pyarrow as pa

from churn_core.alerts.scores import LAPSED
from churn_core.arrays import Ints, Mask
from churn_core.events.facts import facts_of, first_order_day_after, is_cancelled, trial_ends
from churn_core.events.message import read_flag
from churn_core.events.notes import INVOLUNTARY
from churn_core.events.renewals import own_orders
from churn_core.events.rows import ORDER
from churn_core.events.window import Windows
from churn_core.monitor.customers import Context, Customers
from churn_core.people import (
    NO_FIELDS,
    NOT_LABELS,
    Action,
    Fields,
    People,
    cancel_reason,
    contacts_in,
    decisions_in,
    last_decision,
    not_undone,
)
from churn_core.times import DAY, FOREVER, NEVER, WEEK
from churn_io.customers.people import read_people
from churn_io.customers.transaction import in_pages, read
from churn_io.store import Store
from churn_io.table.filters import MONTH, NO_CAMPAIGN, NO_REASON, WORK_STATES, searchable
from churn_io.table.rows import Scored, columns_of, latest_moments

SEPARATOR = "\0"
"""What stands between a field and its value in the column `segments`, which also holds the field `owner`."""

_LABELS = pa.list_(pa.dictionary(pa.int32(), pa.string()))
_SMALL_AMOUNTS = "expected_spend_90d", "expected_spend_365d", "total_spend"


def read_columns(store: Store, context: Context, ids: list[str]) -> pa.Table:
    """A row for each of these customers who has ordered or signed up."""
    parts = [
        read(store, page, context, lambda found: _table_of(found, context, read_people(store, found.ids)))
        for page in in_pages(ids)
    ]
    return pa.concat_tables(
        parts or [_table_of(Customers.blank([], context.model), context, People({}, {}))]
    ).combine_chunks()


def _table_of(customers: Customers, context: Context, people: People) -> pa.Table:
    definition = context.policy.definition
    scored = columns_of(customers, context, latest_moments(customers.facts, context.clock))
    ids = [customers.ids[place] for place in scored.places.tolist()]
    count = len(ids)
    columns = scored.columns | {"id": pa.array(ids, pa.string()), "as_of": np.full(count, context.clock)}
    # These are only sorted and summed here, and a row is spelt out afresh. Sum them with `dtype=np.float64`.
    columns |= {name: columns[name].astype(np.float32) for name in _SMALL_AMOUNTS}
    if definition.renews_by_itself:
        columns |= _subscription_columns(customers, scored, context.clock)
    else:
        columns["came_back_at"] = _came_back_at(customers, scored, context.clock)
    columns |= _detail_columns(ids, people, scored) | _work_columns(ids, people, scored)
    return pa.table(columns)


def _came_back_at(customers: Customers, scored: Scored, clock: int) -> Ints:
    """When each customer first ordered after being at risk. It is NEVER unless that was in about the last week."""
    warned_at = customers.status["last_order"][scored.places]
    # The facts give the day, so only these few customers' orders need to be read for the time.
    is_recent = first_order_day_after(scored.snapshot.facts, warned_at) >= (clock - WEEK) // DAY
    chosen = np.flatnonzero(is_recent & (warned_at != NEVER) & _can_be_back(scored))
    came_back_at = np.full(len(warned_at), NEVER)
    if len(chosen):
        windows = customers.windows(scored.places[chosen])
        orders = (windows.rows["kind"] == ORDER) & ~windows.rows["ignored"]
        came_back_at[chosen] = _first_after(windows, orders, warned_at[chosen])
    return came_back_at


def _can_be_back(scored: Scored) -> Mask:
    can: Mask = (scored.columns["stage"] != LAPSED) & ~scored.columns["held_out"]
    return can


def _first_after(windows: Windows, marked: Mask, since: Ints) -> Ints:
    """The time of each customer's first marked row after their own `since`, or NEVER."""
    times = windows.rows["time"]
    chosen = marked & (times > since[windows.indices])
    who, first = np.unique(windows.indices[chosen], return_index=True)
    found = np.full(len(since), NEVER)
    found[who] = times[chosen][first]
    return found


def _subscription_columns(customers: Customers, scored: Scored, clock: int) -> dict[str, Any]:
    """What each subscriber paid a month ago, and their first payment since an alert that was no automatic charge."""
    definition = scored.snapshot.model.definition
    facts = scored.snapshot.facts
    windows = customers.windows(scored.places)
    then = facts_of(windows.before(np.full(len(facts), clock - MONTH)))
    on_trial_then = trial_ends(then, scored.snapshot.model.card.trial_days) != NEVER
    raised_at = customers.status["raised_at"][scored.places]
    counted = (raised_at != NEVER) & _can_be_back(scored)
    # The first payment is left out too, since the end of a trial brings it by itself.
    since = np.where(counted, np.maximum(raised_at, facts["first_paid_at"]), FOREVER)
    return {
        "value_a_month_ago": np.where(on_trial_then, 0, definition.usual_spend(then)).round(2).astype(np.float64),
        "came_back_at": _first_after(windows, own_orders(windows, definition.billing(facts)[1]), since),
    }


def _detail_columns(ids: list[str], people: People, scored: Scored) -> dict[str, Any]:
    details = [people.details.get(customer, NO_FIELDS) for customer in ids]
    words = [_words(customer, fields, people.work.get(customer)) for customer, fields in zip(ids, details, strict=True)]
    consents = [
        read_flag(fields["marketing_consent"].value) if "marketing_consent" in fields else None for fields in details
    ]
    segments = [
        [
            field + SEPARATOR + detail.value
            for field, detail in fields.items()
            if detail.value and field not in NOT_LABELS
        ]
        for fields in map(people.fields_of, ids)
    ]
    involuntary = np.zeros(len(ids), np.bool_)
    for n in np.flatnonzero(is_cancelled(scored.snapshot.facts)).tolist():
        involuntary[n] = cancel_reason(details[n], scored.columns["lapsed_at"][n]) == INVOLUNTARY
    return {
        "words": pa.array(words, pa.string()),
        "segments": pa.array(segments, _LABELS),
        "consent": pa.array(consents, pa.bool_()),
        "involuntary": involuntary,
    }


def _words(customer: str, fields: Fields, actions: list[Action] | None) -> str:
    """What a search looks in: the id, the details, and the team's notes and reasons for a loss."""
    texts = [customer, *[detail.value for detail in fields.values()]]
    for action in not_undone(actions) if actions else ():
        texts += [action.text, action.about] if action.kind == "lost" else [action.text]
    return searchable("\n".join(texts))


def _work_columns(ids: list[str], people: People, scored: Scored) -> dict[str, Any]:
    """`work` stands until `work_until`, so a snooze ends on time without the row being read again."""
    work = np.zeros(len(ids), np.uint8)
    work_until = np.zeros(len(ids), np.int64)
    actions = [people.work.get(customer, ()) for customer in ids]
    contacts = [contacts_in(theirs) if theirs else () for theirs in actions]
    lost_for: list[list[str] | None] = [None] * len(ids)
    for n, theirs in enumerate(actions):
        if theirs:
            last_order = int(scored.snapshot.facts["last_order"][n])
            state, work_until[n] = last_decision(theirs, scored.snapshot.model.definition, last_order)
            work[n] = WORK_STATES.index(state)
            if state == "lost" and work_until[n] != NEVER:
                lost_for[n] = [decisions_in(theirs)[-1].about or NO_REASON]
    return {
        "work": work,
        "work_until": work_until,
        "lost_reasons": pa.array(lost_for, _LABELS),
        "campaigns": pa.array([[each.about or NO_CAMPAIGN for each in theirs] for theirs in contacts], _LABELS),
        "contact_times": pa.array([[each.time for each in theirs] for theirs in contacts], pa.list_(pa.int64())),
        "action_ids": pa.array([[each.action_id for each in theirs] for theirs in actions], _LABELS),
    }

"""The overview's figures. Each of today's is the total of a list, and each earlier one is read as it was recorded."""

from collections.abc import Iterable
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow.compute as pc
from scipy.special import bdtrc

from churn_core.alerts.scores import STAGE_NAMES
from churn_core.arrays import Mask
from churn_core.errors import UserError
from churn_core.events.subscriptions import PAYMENT_SLACK
from churn_core.monitor.customers import Context
from churn_core.times import DAY, WEEK, format_iso, parse_iso
from churn_io.store.figures import Total, Week
from churn_io.table.filters import MONTH, Filters
from churn_io.table.table import CustomerTable

WEEKS = 12
RENEWAL_WEEKS = 4
SMALLEST_SEGMENT = 20
MOST_SEGMENT_VALUES = 5000
"""A field with more values than this, such as a street address, describes people and not segments."""
SEGMENTS_SHOWN = 8
FALSE_FINDINGS = 0.05
"""The chance that any segment is named in a shop where none differs."""
LEAST_EXCESS = 0.01
"""A segment is named only if its share in danger exceeds the usual share by this much."""

MOVES = {
    "Became at risk": Filters("at_risk", moved="at_risk"),
    "Contacted": Filters("all", moved="contacted"),
    "Recovered": Filters("all", moved="came_back"),
    "Lapsed": Filters("lapsed", moved="lapsed", holdout=True),
    "Joined": Filters("all", moved="joined", holdout=True),
}


class Segment(msgspec.Struct):
    field: str
    value: str
    customers: int
    """How many of the segment's customers have not lapsed."""
    share_in_danger: float
    """The share of those customers who are at risk or slipping."""
    usual_share: float
    """The same share among all customers who have this field. A shop often knows more about its better customers."""
    value_in_danger: float
    """The usual spend of those in danger."""
    in_danger: Total


class RenewalWeek(msgspec.Struct):
    start: str
    all: Total
    """This includes the hold-out."""
    at_risk: Total


class Retention(msgspec.Struct):
    """What became of the monthly revenue of 30 days ago. All of it includes the hold-out, and no unpaid trial."""

    monthly_value_before: float
    gross: float | None
    """The share of that revenue which is still paid. Upgrades do not count."""
    net: float | None
    """What the same subscribers pay now, as a share of that revenue. Upgrades count."""
    subscribers: Total
    voluntary: Total
    """Those who cancelled in the 30 days, with what they paid. That includes any who also signed up in them."""
    involuntary: Total
    """The same for those whose subscription ended because a payment failed."""


class Trials(msgspec.Struct):
    """The trials, with the hold-out's."""

    running: Total
    """Those who have yet to pay, with what they would pay."""
    ended: int
    """How many trials were due to end between 3 and 33 days ago, including those that were cancelled sooner."""
    converted: int
    """How many of those were followed by a payment."""


class Trends(msgspec.Struct):
    weeks: list[Week]
    """The weeks, oldest first. The last one is the present."""
    moves: dict[str, Total]
    """What happened in the last seven days. The hold-out is only among those who joined or lapsed."""
    share_in_danger: float
    worst_segments: list[Segment]
    renewals: list[RenewalWeek]
    """The renewals due in each of the coming weeks. Empty where nobody subscribes."""
    monthly_value: float
    """What all subscribers pay in a month, the hold-out included."""
    monthly_value_at_risk: float
    retention: Retention | None
    trials: Trials | None
    """None unless subscribers have trials."""


def weeks_until(now: Week, days: Iterable[Week]) -> list[Week]:
    """For each of the weeks before `now`, the last day that was recorded in it. Changes between them are marked."""
    today = parse_iso(now.end) // DAY * DAY
    latest = {(today - parse_iso(day.end) // DAY * DAY) // WEEK: day for day in sorted(days, key=lambda day: day.end)}
    weeks = [latest[back] for back in range(WEEKS - 1, 0, -1) if back in latest] + [now]
    for earlier, week in pairwise(weeks):
        changed = {
            "model": week.model_version != earlier.model_version,
            "policy": week.policy != earlier.policy,
            "hold-out": week.holdout_share != earlier.holdout_share,
        }
        week.changes = [name for name, has_changed in changed.items() if has_changed]
    return weeks


def read_trends(table: CustomerTable, recorded: Iterable[Week]) -> Trends:
    everyone = table.in_stage("all")
    if not (table.context.monitoring and everyone.any()):
        raise UserError("There is no overview until monitoring has begun. `churnwatch status` says what is missing.")
    today = count_today(table)
    in_danger, current = (table.matching(Filters(stage)) for stage in ("in_danger", "current"))
    retention = _retention(table) if table.context.policy.definition.renews_by_itself else None
    renewals = [
        RenewalWeek(
            format_iso(table.context.clock + (week - 1) * WEEK),
            table.total(Filters("current", renewal_week=week, holdout=True, paid="yes")),
            table.total(Filters("at_risk", renewal_week=week, paid="yes")),
        )
        for week in range(1, RENEWAL_WEEKS + 1)
    ]
    return Trends(
        weeks=weeks_until(today, recorded),
        moves=today.moves,
        share_in_danger=int(np.count_nonzero(in_danger)) / max(int(np.count_nonzero(current)), 1),
        worst_segments=_worst_segments(table, current, in_danger),
        renewals=renewals if pc.max(table.columns["renews_at"]).as_py() else [],
        monthly_value=retention.subscribers.value if retention else 0.0,
        monthly_value_at_risk=table.total(Filters("at_risk", paid="yes")).value if retention else 0.0,
        retention=retention,
        trials=_trials(table) if retention else None,
    )


def policy_mark(context: Context) -> str:
    """What `Week.policy` holds. A new definition of churn or horizon changes the stages as a new policy does."""
    return msgspec.json.encode([context.choices, repr(context.policy.definition)]).decode()


def count_today(table: CustomerTable) -> Week:
    context = table.context
    stages = {stage: table.total(Filters(stage)) for stage in STAGE_NAMES.values()}
    today = Week(format_iso(context.clock), stages, context.require_model().card.version, policy_mark(context))
    today.moves = {name: table.total(filters) for name, filters in MOVES.items()}
    today.held_out = int(np.count_nonzero(table.in_stage("all") & table["held_out"]))
    return today


def _retention(everyone: CustomerTable) -> Retention:
    before = np.where(everyone.in_stage("all"), np.nan_to_num(everyone["value_a_month_ago"]), 0)
    now = np.where(everyone.in_stage("current"), everyone["value"], 0)
    base = float(before.sum())
    return Retention(
        monthly_value_before=round(base, 2),
        gross=float(np.minimum(before, now).sum()) / base if base else None,
        net=float(now[before > 0].sum()) / base if base else None,
        subscribers=everyone.total(Filters("current", holdout=True, paid="yes")),
        voluntary=everyone.total(Filters("lapsed", cancelled="voluntary", holdout=True, paid="yes")),
        involuntary=everyone.total(Filters("lapsed", cancelled="involuntary", holdout=True, paid="yes")),
    )


def _trials(everyone: CustomerTable) -> Trials | None:
    if not (length := round(everyone.context.require_model().card.trial_days * DAY)):
        return None
    last_start = everyone.context.clock - PAYMENT_SLACK - length
    joined_at = everyone["joined_at"]
    due = everyone.in_stage("all") & (joined_at > last_start - MONTH) & (joined_at <= last_start)
    converted, unpaid = (int(np.count_nonzero(due & everyone[name])) for name in ("converted", "unpaid"))
    return Trials(everyone.total(Filters("current", holdout=True, paid="no")), converted + unpaid, converted)


def _worst_segments(everyone: CustomerTable, current: Mask, in_danger: Mask) -> list[Segment]:
    """The segments with the highest share in danger, among those that are clearly worse than their field as a whole.

    Among twenty salespeople, one is always worst. So a segment's count must be too high for chance, by a binomial test
    that allows for the number of segments that were looked at.
    """
    found = []
    fields = everyone.segment_counts(current, in_danger, most_values=MOST_SEGMENT_VALUES)
    compared = sum(size >= SMALLEST_SEGMENT for counts in fields.values() for size, _ in counts.values())
    for field, counts in fields.items():
        with_field, endangered = np.sum(list(counts.values()), 0).tolist()
        usual = endangered / with_field
        for value, (size, theirs) in counts.items():
            is_worse = size >= SMALLEST_SEGMENT and (share := float(theirs / size)) > usual + LEAST_EXCESS
            if is_worse and bdtrc(theirs - 1, size, usual) < FALSE_FINDINGS / compared:
                found.append((share, int(size), field, value, usual))
    segments = []
    for share, size, field, value, usual in sorted(found, reverse=True)[:SEGMENTS_SHOWN]:
        theirs = (
            Filters("in_danger", owner=value) if field == "owner" else Filters("in_danger", segment=f"{field}={value}")
        )
        total = everyone.total(theirs)
        segments.append(Segment(field, value, size, share, usual, total.value, total))
    return segments

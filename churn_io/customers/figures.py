"""The overview's figures. Each of today's is the total of a list, and each earlier one is read as it was recorded."""

import msgspec
import numpy as np

from churn_core.alerts.scores import LAPSED, STAGE_NAMES
from churn_core.errors import UserError
from churn_core.monitor.customers import Context
from churn_core.monitor.trends import RenewalWeek, Retention, Segment, Trends, Week, weeks_until
from churn_core.times import WEEK, format_iso
from churn_io.customers.worklist import Filters, Worklist
from churn_io.store import Store

MOST_COUNTED_LIVE = 100_000
"""In a shop with more customers than this, a page shows the trainer's latest figures and does not count afresh."""
RENEWAL_WEEKS = 4
SMALLEST_SEGMENT = 20
SEGMENTS_SHOWN = 8
LEAST_EXCESS = 0.01
"""A segment is named only if its share in danger exceeds the usual share by this much."""

MOVES = {
    "Became at risk": Filters("at_risk", moved="at_risk"),
    "Contacted": Filters("all", moved="contacted"),
    "Recovered": Filters("all", moved="came_back"),
    "Lapsed": Filters("lapsed", moved="lapsed"),
    "Joined": Filters("all", moved="joined"),
}


def read_trends(store: Store, context: Context) -> Trends:
    context.require_model()
    customers = store.customers.census(0).customers
    if not (context.monitoring and customers):
        raise UserError("There is no overview until monitoring has begun. `churnwatch status` says what is missing.")
    recorded = store.figures.latest() if customers > MOST_COUNTED_LIVE else None
    trends = msgspec.structs.replace(recorded, is_recorded=True) if recorded else count_today(store, context)
    trends.weeks = weeks_until(trends.weeks[-1], store.figures.days().values())
    return trends


def policy_mark(context: Context) -> str:
    """What `Week.policy` holds. A new definition of churn or horizon changes the stages as a new policy does."""
    return msgspec.json.encode([context.choices, repr(context.policy.definition)]).decode()


def count_today(store: Store, context: Context) -> Trends:
    subscriptions = context.policy.definition.renews_by_itself
    everyone = Worklist(store, context, "all", with_past=subscriptions)
    stages = {stage: everyone.total(Filters(stage)) for stage in STAGE_NAMES.values()}
    in_danger, current = (everyone.total(Filters(stage)).customers for stage in ("in_danger", "current"))
    retention = _retention(everyone) if subscriptions else None
    renewals = [
        RenewalWeek(
            format_iso(context.clock + (week - 1) * WEEK),
            everyone.total(Filters("current", renewal_week=week, holdout=True)),
            everyone.total(Filters("at_risk", renewal_week=week)),
        )
        for week in range(1, RENEWAL_WEEKS + 1)
    ]
    return Trends(
        weeks=[Week(format_iso(context.clock), stages, context.require_model().card.version, policy_mark(context))],
        moves={name: everyone.total(filters) for name, filters in MOVES.items()},
        share_in_danger=in_danger / max(current, 1),
        worst_segments=_worst_segments(everyone),
        renewals=renewals if everyone.columns["renews_at"].any() else [],
        monthly_value=retention.subscribers.value if retention else 0.0,
        monthly_value_at_risk=stages["at_risk"].value if retention else 0.0,
        retention=retention,
    )


def _retention(everyone: Worklist) -> Retention:
    before = everyone.columns["value_a_month_ago"]
    now = everyone.columns["value"] * (everyone.columns["stage"] != LAPSED)
    base = float(before.sum())
    return Retention(
        monthly_value_before=round(base, 2),
        gross=float(np.minimum(before, now).sum()) / base if base else None,
        net=float(now[before > 0].sum()) / base if base else None,
        subscribers=everyone.total(Filters("current", holdout=True)),
        voluntary=everyone.total(Filters("lapsed", cancelled="voluntary", holdout=True)),
        involuntary=everyone.total(Filters("lapsed", cancelled="involuntary", holdout=True)),
    )


def _worst_segments(everyone: Worklist) -> list[Segment]:
    """The segments with the highest share in danger, among those that are worse than their field as a whole."""
    current = everyone.matching(Filters("current"))
    in_danger = everyone.matching(Filters("in_danger"))
    found = []
    for field, values in everyone.choices.items():
        with_field = [place for value in values for place in everyone.members[field, value]]
        usual = float(in_danger[with_field].sum() / max(current[with_field].sum(), 1))
        for value in values:
            size = int(current[places := everyone.members[field, value]].sum())
            if size >= SMALLEST_SEGMENT and (share := float(in_danger[places].sum() / size)) > usual + LEAST_EXCESS:
                found.append((share, size, field, value, usual))
    segments = []
    for share, size, field, value, usual in sorted(found, reverse=True)[:SEGMENTS_SHOWN]:
        theirs = (
            Filters("in_danger", owner=value) if field == "owner" else Filters("in_danger", segment=f"{field}={value}")
        )
        total = everyone.total(theirs)
        segments.append(Segment(field, value, size, share, usual, total.value, total))
    return segments

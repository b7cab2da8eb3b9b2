"""The whole shop week by week: who is in each stage, what moved, and which segments are worst."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from churn_core.alerts.policy import RECOVERY
from churn_core.alerts.scores import ACTIVE, AT_RISK, LAPSED, NEW, SLIPPING, STAGE_NAMES, Stage
from churn_core.arrays import Floats, Ints, Mask, Structs
from churn_core.events.facts import has_joined
from churn_core.monitor.customers import Context, Customers
from churn_core.monitor.replay import customers_at
from churn_core.monitor.table import latest_moments
from churn_core.people import Details
from churn_core.times import WEEK, format_iso

WEEKS = 12
RENEWAL_WEEKS = 4
SMALLEST_SEGMENT = 20
SEGMENTS_SHOWN = 8
LEAST_EXCESS = 0.01
"""A segment is named only if its share in danger exceeds the usual share by this much."""
ABSENT = 0
"""Stands in place of a stage for the weeks before a customer's first order."""

_KEEPING = (NEW, ACTIVE)
MOVES = {
    "Became at risk": ((ABSENT, *_KEEPING, SLIPPING), (AT_RISK,)),
    "Began to slip": ((ABSENT, *_KEEPING), (SLIPPING,)),
    "Lapsed": ((*_KEEPING, SLIPPING, AT_RISK), (LAPSED,)),
    "Recovered": ((SLIPPING, AT_RISK), _KEEPING),
    "Came back after a lapse": ((LAPSED,), (*_KEEPING, SLIPPING, AT_RISK)),
    "Joined": ((ABSENT,), _KEEPING),
}
"""Each kind of move, with the stages that it starts from and the stages that it ends in."""


class Total(msgspec.Struct):
    customers: int
    value: float
    """The sum of their usual spend in a horizon, or of their monthly value if they are subscribers."""


class Week(msgspec.Struct):
    end: str
    stages: dict[Stage, Total]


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


class RenewalWeek(msgspec.Struct):
    start: str
    all: Total
    at_risk: Total


class Trends(msgspec.Struct):
    weeks: list[Week]
    """The weeks, oldest first. The last one ends at the clock."""
    moves: dict[str, Total]
    """The moves between stages in the last week."""
    share_in_danger: float
    worst_segments: list[Segment]
    renewals: list[RenewalWeek]
    """The renewals due in each of the coming weeks. Empty where nobody subscribes."""
    monthly_value: float
    monthly_value_at_risk: float
    sample: int | None
    """The size of the sample that these figures were scaled up from. None if every customer was counted."""


@dataclass(frozen=True)
class WeeklyStages:
    """The weekly stages and values of some customers who have joined and are not held out."""

    ids: list[str]
    stages: Ints
    values: Floats
    """Like `stages`, this has a row for each customer and a column for each week."""
    risk: Floats
    monthly_values: Floats
    renewals: Ints

    @staticmethod
    def join(parts: list["WeeklyStages"]) -> "WeeklyStages":
        columns = (np.concatenate([getattr(part, name) for part in parts]) for name in list(vars(parts[0]))[1:])
        return WeeklyStages([customer for part in parts for customer in part.ids], *columns)


def weekly_stages(customers: Customers, context: Context) -> WeeklyStages:
    """Work out each customer's stage week by week. The past weeks are as today's model and policy see them."""
    policy = context.policy
    model = context.require_model()
    chosen = np.flatnonzero(has_joined(customers.facts) & ~policy.hidden(customers.ids, customers.status))
    ids = [customers.ids[index] for index in chosen.tolist()]
    everyone = np.arange(len(chosen))
    log = customers.windows(chosen).as_log(ids)
    stages = []
    values = []

    def add_week(status: Structs, facts: Structs, risk: Floats, now: Ints) -> None:
        stages.append(policy.stages(status, facts, risk, now) * has_joined(facts))
        values.append(policy.definition.usual_spend(facts))

    was_at_risk = np.zeros(len(ids), np.bool_)
    last_order = np.zeros(len(ids), np.int64)
    for end in range(context.clock - (WEEKS - 1) * WEEK, context.clock, WEEK):
        then = customers_at(log, replace(context, dormant_after=None), end)
        now = np.full(len(ids), end)
        risk = then.snapshot(model, everyone, now).risk(now)
        # Whoever has been raised stays at risk until they order, or their risk falls well below the threshold.
        not_ordered = (then.facts["last_order"] == last_order) | policy.definition.renews_by_itself
        then.status["at_risk"] |= was_at_risk & not_ordered & (risk >= RECOVERY * policy.thresholds(then.facts))
        was_at_risk = then.status["at_risk"]
        last_order = then.facts["last_order"]
        add_week(then.status, then.facts, risk, now)

    now = latest_moments(customers.facts.take(chosen), context.clock)
    snapshot = customers.snapshot(model, chosen, now)
    add_week(customers.status.take(chosen), snapshot.facts, risk := snapshot.risk(now) * snapshot.scored, now)
    monthly_values = policy.definition.billing(snapshot.facts)[0].astype(np.float64).round(2)
    renewals = policy.definition.next_renewals(snapshot.facts, context.clock)
    return WeeklyStages(ids, np.column_stack(stages), np.column_stack(values), risk, monthly_values, renewals)


def trends_of(people: WeeklyStages, details: Mapping[str, Details], clock: int, scale: float) -> Trends:
    """Add up the weekly stages. Each customer in `people` stands for `scale` customers of the shop."""

    def total(chosen: Mask, values: Floats) -> Total:
        return Total(round(scale * chosen.sum()), round(scale * float(values[chosen].sum()), 2))

    weeks = [
        Week(
            format_iso(clock - (WEEKS - 1 - week) * WEEK),
            {
                name: total(people.stages[:, week] == stage, people.values[:, week])
                for stage, name in STAGE_NAMES.items()
            },
        )
        for week in range(WEEKS)
        if people.stages[:, week].any() or week == WEEKS - 1
    ]
    before = people.stages[:, -2]
    now = people.stages[:, -1]
    # A subscriber who has cancelled is worth nothing now. What was lost is what they were worth.
    worth = np.where(now == LAPSED, people.values[:, -2], people.values[:, -1])
    moves = {name: total(np.isin(before, old) & np.isin(now, new), worth) for name, (old, new) in MOVES.items()}
    renewals = []
    for start in range(clock, clock + RENEWAL_WEEKS * WEEK, WEEK) if people.renewals.any() else ():
        due = (people.renewals >= start) & (people.renewals < start + WEEK)
        totals = (total(chosen, people.monthly_values) for chosen in (due, due & (now == AT_RISK)))
        renewals.append(RenewalWeek(format_iso(start), *totals))
    current = (now != LAPSED) & (now != ABSENT)
    in_danger = (now == SLIPPING) | (now == AT_RISK)
    return Trends(
        weeks,
        moves,
        float(in_danger.sum() / max(current.sum(), 1)),
        _worst_segments(people, details, current, in_danger, scale),
        renewals,
        total(current, people.monthly_values).value,
        total(now == AT_RISK, people.monthly_values).value,
        None if scale == 1 else len(people.ids),
    )


def _worst_segments(
    people: WeeklyStages, details: Mapping[str, Details], current: Mask, in_danger: Mask, scale: float
) -> list[Segment]:
    """The worst segments, ranked by how surely each is worse than the rest of its field, so that no small one leads by
    chance.
    """
    members: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for index in np.flatnonzero(current).tolist():
        if theirs := details.get(people.ids[index]):
            for segment in (theirs.segments | ({"owner": theirs.owner} if theirs.owner else {})).items():
                members[segment].append(index)
    by_field: defaultdict[str, list[int]] = defaultdict(list)
    for (field, _), places in members.items():
        by_field[field] += places
    usual = {field: float(in_danger[places].mean()) for field, places in by_field.items()}
    segments = [
        Segment(
            field,
            value,
            round(scale * len(places)),
            float(in_danger[places].mean()),
            usual[field],
            round(scale * float(people.values[places, -1] @ in_danger[places]), 2),
        )
        for (field, value), places in members.items()
        if len(places) >= SMALLEST_SEGMENT and in_danger[places].mean() > usual[field] + LEAST_EXCESS
    ]
    segments.sort(key=lambda each: (each.usual_share - each.share_in_danger) * each.customers**0.5)
    return segments[:SEGMENTS_SHOWN]

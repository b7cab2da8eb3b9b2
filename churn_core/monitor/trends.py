"""The figures of the whole shop: today's, and those that were recorded on earlier days."""

from collections.abc import Iterable
from itertools import pairwise

import msgspec

from churn_core.alerts.scores import Stage
from churn_core.times import DAY, WEEK, parse_iso

WEEKS = 12


class Total(msgspec.Struct):
    customers: int
    value: float
    """The sum of their usual spend in a horizon, or of their monthly value if they are subscribers."""
    value_at_risk: float
    query: str = ""
    """The parameters with which the worklist, or `/api/at-risk`, lists exactly these customers. Empty in the past."""


class Week(msgspec.Struct):
    """The stages as they stood at one moment. The hold-out is left out."""

    end: str
    stages: dict[Stage, Total]
    model_version: str
    policy: str
    """The policy that was in force, in a form that only serves to tell two policies apart."""
    estimated: bool = False
    """True if this was worked out afterwards, because churnwatch was not running then."""
    recorded_at: int = 0
    changes: list[str] = []
    """What changed since the week before, besides the customers: "model", "policy" or both."""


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
    """What became of the monthly revenue of 30 days ago. All of it includes the hold-out."""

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


class Trends(msgspec.Struct):
    weeks: list[Week]
    """The weeks, oldest first. The last one is the present."""
    moves: dict[str, Total]
    """What happened in the last seven days. The hold-out is left out."""
    share_in_danger: float
    worst_segments: list[Segment]
    renewals: list[RenewalWeek]
    """The renewals due in each of the coming weeks. Empty where nobody subscribes."""
    monthly_value: float
    """What all subscribers pay in a month, the hold-out included."""
    monthly_value_at_risk: float
    retention: Retention | None
    is_recorded: bool = False
    """True in a shop so large that these are the trainer's latest figures, which may be minutes older than a list."""


def weeks_until(now: Week, days: Iterable[Week]) -> list[Week]:
    """For each of the weeks before `now`, the last day that was recorded in it. Changes between them are marked."""
    today = parse_iso(now.end) // DAY * DAY
    latest = {(today - parse_iso(day.end) // DAY * DAY) // WEEK: day for day in sorted(days, key=lambda day: day.end)}
    weeks = [latest[back] for back in range(WEEKS - 1, 0, -1) if back in latest] + [now]
    for earlier, week in pairwise(weeks):
        changed = {"model": week.model_version != earlier.model_version, "policy": week.policy != earlier.policy}
        week.changes = [name for name, has_changed in changed.items() if has_changed]
    return weeks

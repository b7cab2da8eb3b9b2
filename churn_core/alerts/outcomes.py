"""How live alerts turned out. The trainer works it out, and the command, the metrics and the console show it."""

from typing import Literal

import msgspec

Finding = Literal["better", "worse", "mixed", "hint", "unclear", "not_compared"]
"""A `hint` is an interval that excludes zero, among so many comparisons that one might do so by chance."""


class Rate(msgspec.Struct, frozen=True):
    """A share, or a difference of two, with its 95% interval."""

    value: float
    low: float
    high: float
    count: int


class CalibrationBin(msgspec.Struct, frozen=True):
    risk: float
    churned: float
    alerts: int


class Estimate(msgspec.Struct, frozen=True):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


class Measure(msgspec.Struct, frozen=True):
    """The share who came back, or the spend per customer. Without a hold-out to compare with, only `treated` is set."""

    treated: float
    held_out: Estimate | None = None
    """The figure for held-out customers, weighted so that they resemble the treated ones."""
    difference: Estimate | None = None
    total: Estimate | None = None
    """The difference per customer, times the number of treated customers who were counted."""


class Result(msgspec.Struct, frozen=True, kw_only=True):
    """What happened to all the customers who were alerted, or to those whom one campaign contacted."""

    campaign: str | None
    """The campaign's name. It is None for alerts as a whole, and empty for contacts that name no campaign."""
    finding: Finding = "not_compared"
    verdict: str = ""
    days: float
    """For how long everyone counted was followed."""
    early: bool = False
    """True if too few customers have had the full follow-up, so that a shorter one is used."""
    customers: int = 0
    held_out: int = 0
    returned: Measure | None = None
    spend: Measure | None = None
    too_recent: int = 0
    returned_so_far: int = 0
    """How many of the `too_recent` customers have come back already."""
    left_out: int = 0
    """Customers who have no alert to count from, or no held-out customer to be compared with."""

    @property
    def title(self) -> str:
        return "All alerts" if self.campaign is None else self.campaign or "No campaign named"


class RawFigures(msgspec.Struct, frozen=True):
    """What all the customers of a campaign did, alerted or not, for a horizon at most from their first contact."""

    days: float
    customers: int
    returned: int
    """How many came back, or are still subscribed."""
    revenue: float
    """What they spent in all, net of refunds."""
    too_recent: int
    """How many have not had the whole horizon. What they have done so far is counted."""


class HoldoutPlan(msgspec.Struct, frozen=True, kw_only=True):
    """A hold-out that would show a rise of `effect` in the share who come back, four times in five."""

    share: float
    weeks: int
    effect: float
    held_out: int
    alerted_per_week: float
    return_rate: float | None
    """The share who come back. While it is unknown (None) the plan assumes a half, which needs the most customers."""
    advice: str
    command: str


class Results(msgspec.Struct, frozen=True, kw_only=True):
    as_of: str
    days: float
    subscriptions: bool
    alerts: Result
    campaigns: list[Result]
    more_campaigns: int
    held_out_contacted: int
    """How many held-out customers were contacted after their alert, although they should not have been."""
    sample_share: float
    """The share of customers that was read. It is under 1 only where the archive is very large."""
    plan: HoldoutPlan | None


class Outcomes(msgspec.Struct, frozen=True, kw_only=True):
    summary: str
    raised: int
    judged: int
    precision: Rate | None = None
    """The share of judged alerts that were right. None while it is too early to judge."""
    mean_risk: float | None = None
    ece: float | None = None
    calibration: list[CalibrationBin] = []
    alerted_return: Rate | None = None
    held_out_return: Rate | None = None
    lift: Rate | None = None
    """The return rate of alerted customers, less that of held-out ones. All three rates repeat `results.alerts`."""
    results: Results | None = None
    """What acting on the alerts was worth. None until there is an alert."""
    contacted: dict[str, RawFigures] = {}
    """The raw figures of each campaign, by its name, with the latest first."""

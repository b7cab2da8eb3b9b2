"""What the report and the console share: templates, and charts as plain numbers for the `chart` macro to draw."""

import calendar
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

import numpy as np
from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from numpy.typing import ArrayLike

from churn_core.alerts.outcomes import Outcomes
from churn_core.alerts.scores import Stage
from churn_core.definitions import definition_named
from churn_core.explain.detail import CustomerDetail
from churn_core.times import DAY, format_date, parse_iso
from churn_io.table.trends import Trends

Format = Callable[[float], str]
Kind = Literal["line", "guide", "bars", "dots"]
Tone = Literal["main", "second", "muted", "danger", "good"]


def templates(*others: BaseLoader) -> Environment:
    """The template environment. It escapes everything, so that users' text stays text."""
    loader = ChoiceLoader([*others, PackageLoader("churnwatch.report")])
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def plain(value: float) -> str:
    return f"{value:,g}"


def short(value: float) -> str:
    return next(
        (f"{value / size:g}{mark}" for size, mark in ((1e9, "bn"), (1e6, "m"), (1e3, "k")) if value >= size),
        f"{value:g}",
    )


def percent(value: float) -> str:
    return f"{100 * value:g}%"


def date(days: float) -> str:
    return format_date(int(days * DAY))


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    format: Format = plain

    def share(self, value: float) -> float:
        return (value - self.low) / ((self.high - self.low) or 1)

    @property
    def has_dates(self) -> bool:
        return self.format is date

    @property
    def ticks(self) -> list[tuple[float, str]]:
        if self.has_dates:  # No date is rounder than another, so the ends and the middle are labelled.
            return [(share, date(self.low + share * (self.high - self.low))) for share in (0, 0.5, 1)]
        rough = ((self.high - self.low) or 1) / 6
        step = next(s for m in (1, 2, 5, 10) if (s := m * 10 ** np.floor(np.log10(rough))) >= rough)
        values = np.arange(np.ceil(self.low / step), self.high / step + 1e-9) * step
        return [(self.share(value), self.format(round(value, 9) + 0)) for value in values.tolist()]


def share_axis(label: str, values: ArrayLike) -> Axis:
    """From zero to a little above the highest value, so that small risks fill the chart too."""
    return Axis(label, 0, float(np.clip(1.1 * np.max(values), 0.01, 1)), percent)


@dataclass(frozen=True)
class Series:
    kind: Kind
    tone: Tone
    name: str
    points: list[tuple[float, float, float]]
    """Each point is a share of each of the two axes, and a size."""


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    caption: str = ""
    series: list[Series] = field(default_factory=list)

    def add(
        self, kind: Kind, xs: ArrayLike, ys: ArrayLike, name: str = "", tone: Tone = "main", sizes: ArrayLike = 4
    ) -> "Chart":
        columns = np.stack(np.broadcast_arrays(xs, ys, sizes), 1).tolist()
        self.series.append(Series(kind, tone, name, [(self.x.share(x), self.y.share(y), s) for x, y, s in columns]))
        return self


def _days(times: Sequence[str]) -> list[float]:
    return [parse_iso(time) / DAY for time in times]


def timeline_chart(detail: CustomerDetail, threshold: float) -> Chart:
    times = _days([time for time, _ in detail.risk_history])
    risks = [risk for _, risk in detail.risk_history]
    caption = "Each dot is an event. The larger it is, the more weight the model gives it."
    chart = Chart(
        "Risk over time", Axis("date", times[0], times[-1], date), share_axis("risk", [*risks, threshold]), caption
    )
    chart.add("guide", [times[0], times[-1]], threshold, "threshold", "muted").add("line", times, risks, "risk")
    shown = [event for event in detail.events if parse_iso(event.time) / DAY >= times[0] - 0.01]
    most = max((event.attention for event in shown), default=0) or 1
    orders = f"{definition_named(detail.churn).words.order}s"
    rows: list[tuple[str, Tone, float]] = [(orders, "second", 0.04), ("other events", "muted", 0.12)]
    for name, tone, height in rows:
        if events := [event for event in shown if (event.type == "order") == (name == orders)]:
            sizes = [2 + 4 * (event.attention / most) ** 0.5 for event in events]
            chart.add("dots", _days([event.time for event in events]), height * chart.y.high, name, tone, sizes)
    return chart


def survival_chart(detail: CustomerDetail) -> Chart:
    """The chance of no outcome yet, day by day. Only a customer whose deadline is still ahead has this curve."""
    title = definition_named(detail.churn).words.survival
    (days, chances) = np.transpose(detail.survival)
    y = Axis("chance", 1 - share_axis("", 1 - chances).high, 1, percent)
    caption = f"This silence reaches its limit on {detail.lapses_at[:10]}." if detail.lapses_at else ""
    chart = Chart(title, Axis(f"days from {detail.at[:10]}", 0, days[-1]), y, caption)
    return chart.add("line", days, chances, title.lower())


def spend_chart(detail: CustomerDetail, currency: str | None) -> Chart:
    """The last twelve months' spend, each beside the same month a year before."""
    months = list(detail.spend_by_month)[12:]
    before, lately = np.reshape(list(detail.spend_by_month.values()), (2, 12)).clip(0)
    x = Axis(f"{months[0]} to {months[-1]}", -0.5, 11.5, lambda place: calendar.month_abbr[int(months[int(place)][5:])])
    y = Axis(currency or "spend", 0, 1.1 * max(before.max(), lately.max()), short)
    chart = Chart("Spend by month", x, y, "The last month is not over yet.")
    places = np.arange(12)
    width = 0.4
    if before.any():
        chart.add("bars", places - width, before, "a year before", "muted", width / 12)
    return chart.add("bars", places, lately, "the last twelve months", sizes=width / 12)


def calibration_chart(shares: ArrayLike, caption: str) -> Chart:
    """An empty calibration chart, whose axes reach the highest of the risks and outcomes in `shares`."""
    axes = share_axis("predicted risk", shares), share_axis("share who left", shares)
    diagonal = [0, axes[0].high]
    return Chart("Did as many leave as expected?", *axes, caption).add(
        "guide", diagonal, diagonal, "risk means what it says", "muted"
    )


def outcomes_chart(outcomes: Outcomes) -> Chart:
    risk, churned, alerts = np.transpose([(each.risk, each.churned, each.alerts) for each in outcomes.calibration])
    chart = calibration_chart(
        [risk, churned], "Each dot is a group of your alerts. Below the line, fewer left than expected."
    )
    return chart.add("dots", risk, churned, "alerts", sizes=3 + 7 * np.sqrt(alerts / alerts.max()))


def stage_charts(trends: Trends, currency: str | None, people: str) -> list[Chart]:
    """Weekly charts of the two stages that a team works on. The other stages would dwarf them."""
    # With another hold-out the weeks count other customers, and a line across the change would mislead.
    weeks = list(takewhile(lambda week: week.holdout_share == trends.weeks[-1].holdout_share, trends.weeks[::-1]))[::-1]
    if len(weeks) < 2:
        return []
    days = _days([week.end for week in weeks])
    charts = []
    tones: dict[Stage, Tone] = {"slipping": "second", "at_risk": "danger"}
    for title, label, measure in (
        (f"{people.capitalize()} in danger", people, "customers"),
        ("Value at risk", currency or "value", "value_at_risk"),
    ):
        lines = {stage: [getattr(week.stages[stage], measure) for week in weeks] for stage in tones}
        y = Axis(label, 0, 1.1 * max(max(map(max, lines.values())), 5), short)
        charts.append(chart := Chart(title, Axis("date", days[0], days[-1], date), y))
        for stage, values in lines.items():
            chart.add("line", days, values, stage.replace("_", " "), tones[stage]).add(
                "dots", days, values, "", tones[stage], 3
            )
        for day, week in zip(days, weeks, strict=True):
            if "policy" in week.changes:
                chart.add("guide", [day, day], [0, y.high], "the policy had changed", "muted")
        if estimated := [week.end[:10] for week in weeks if week.estimated]:
            chart.caption = f"The weeks up to {estimated[-1]} are estimates."
    return charts

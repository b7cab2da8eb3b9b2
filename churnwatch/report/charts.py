"""Charts as plain numbers, for the `chart` macro to draw as SVG. The report and the console share them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from churn_core.alerts.outcomes import Outcomes
from churn_core.explain.detail import CustomerDetail
from churn_core.times import DAY, format_date, parse_iso

Format = Callable[[float], str]


def plain(value: float) -> str:
    return f"{value:,g}"


def percent(value: float) -> str:
    return f"{value:.0%}"


def date(days: float) -> str:
    return format_date(int(days * DAY))


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    format: Format = plain
    most_ticks: int = 6

    def share(self, value: float) -> float:
        return (value - self.low) / ((self.high - self.low) or 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        rough = ((self.high - self.low) or 1) / self.most_ticks
        step = next(s for m in (1, 2, 5, 10) if (s := m * 10 ** np.floor(np.log10(rough))) >= rough)
        values = np.arange(np.ceil(self.low / step), self.high / step + 1e-9) * step
        return [(self.share(value), self.format(round(value, 9) + 0)) for value in values.tolist()]


PROBABILITY = Axis("", 0, 1, percent)


@dataclass(frozen=True)
class Series:
    kind: Literal["line", "guide", "bars", "dots"]
    tone: Literal["main", "second", "muted"]
    name: str
    points: list[tuple[float, float, float]]
    """Shares of the two axes, and a size."""


@dataclass
class Chart:
    title: str
    x: Axis
    y: Axis
    caption: str = ""
    series: list[Series] = field(default_factory=list)

    def add(
        self,
        kind: Literal["line", "guide", "bars", "dots"],
        xs: ArrayLike,
        ys: ArrayLike,
        name: str = "",
        tone: Literal["main", "second", "muted"] = "main",
        sizes: ArrayLike = 4,
    ) -> "Chart":
        columns = np.stack(np.broadcast_arrays(xs, ys, sizes), 1).tolist()
        self.series.append(Series(kind, tone, name, [(self.x.share(x), self.y.share(y), s) for x, y, s in columns]))
        return self


def _days(times: Sequence[str]) -> list[float]:
    return [parse_iso(time) / DAY for time in times]


def timeline_chart(detail: CustomerDetail, threshold: float) -> Chart:
    times, risks = _days([time for time, _ in detail.risk_history]), [risk for _, risk in detail.risk_history]
    caption = "Each dot is an event. The larger it is, the more weight attention gives it."
    chart = Chart("Risk over time", Axis("", times[0], times[-1], date, 4), PROBABILITY, caption)
    chart.add("guide", [times[0], times[-1]], threshold, "threshold", "muted").add("line", times, risks, "risk")
    shown = [event for event in detail.events if parse_iso(event.time) / DAY >= times[0] - 0.01]
    most = max((event.attention for event in shown), default=0) or 1
    for name, tone, height in (("orders", "second", 0.04), ("other events", "muted", 0.12)):
        if events := [event for event in shown if (event.type == "order") == (name == "orders")]:
            sizes = [2 + 4 * (event.attention / most) ** 0.5 for event in events]
            chart.add("dots", _days([event.time for event in events]), height, name, tone, sizes)  # type: ignore[arg-type]
    return chart


def survival_chart(detail: CustomerDetail, churn: str) -> Chart:
    title = "Chance of still subscribing" if churn == "cancel" else "Chance of no order yet"
    days, chances = np.transpose(detail.survival)
    return Chart(title, Axis(f"days from {detail.at[:10]}", 0, detail.horizon_days), PROBABILITY).add(
        "line", days, chances
    )


def calibration_chart(caption: str) -> Chart:
    axes = Axis("predicted risk", 0, 1, percent), Axis("share who churned", 0, 1, percent)
    chart = Chart("Calibration", *axes, f"On the diagonal, a risk means what it says. {caption}")
    return chart.add("guide", [0, 1], [0, 1], tone="muted")


def outcomes_chart(outcomes: Outcomes) -> Chart:
    risk, churned, alerts = np.transpose([(each.risk, each.churned, each.alerts) for each in outcomes.calibration])
    chart = calibration_chart("A dot's size follows its number of alerts.")
    return chart.add("dots", risk, churned, sizes=3 + 7 * np.sqrt(alerts / alerts.max()))

"""How alerts turned out.

A lapse is an order followed by a horizon without one (or, for subscriptions, a cancellation). Waiting
longer buys precision, so precision always comes with the days of silence at the alert.
"""

from dataclasses import dataclass

import numpy as np

from churn_core.arrays import Floats, Ints, Mask
from churn_core.events.log import EventLog
from churn_core.events.rows import CANCEL, ORDER, REFUND
from churn_core.events.window import Windows
from churn_core.model.card import Churn
from churn_core.times import DAY, NEVER, WEEK
from trainer.evaluation.timeline import Timeline

SCORECARD_COLUMNS = ("Alerts a week", "Precision", "Median days silent", "Caught in time", "Top fifth in time")


def figure(value: float, spec: str) -> str:
    return "-" if np.isnan(value) else format(value, spec)


@dataclass(frozen=True)
class Scorecard:
    """A share is NaN where there was nothing to judge."""

    alerts: int
    alerts_a_week: float
    precision: float
    median_days_silent: float
    lapses: int
    caught_in_time: float
    top_fifth_caught_in_time: float
    revenue_caught_in_time: float
    """The usual spend of those caught."""

    def cells(self) -> list[str]:
        return [
            figure(self.alerts_a_week, ",.0f" if self.alerts_a_week >= 10 else ".1f"),
            figure(self.precision, ".2f"),
            figure(self.median_days_silent, ".1f"),
            figure(self.caught_in_time, ".0%"),
            figure(self.top_fifth_caught_in_time, ".0%"),
        ]


class Judge:
    """Judges the alerts from `start` until a horizon before `end`, as later ones have no outcome yet."""

    def __init__(self, log: EventLog, churn: Churn, horizon: int, start: int, end: int) -> None:
        self._churn, self._horizon = churn, horizon
        self.start, self.until = start, end - horizon
        windows = Windows.of(log.before(end), evict=False)
        rows, owners = windows.rows[~windows.rows["ignored"]], windows.owners[~windows.rows["ignored"]]
        ordered, cancelled = rows["kind"] == ORDER, rows["kind"] == CANCEL
        self._orders = Timeline(owners[ordered], rows["time"][ordered])
        self._cancels = Timeline(owners[cancelled], rows["time"][cancelled])
        self._payments = Timeline(owners, rows["time"])
        self._signed = rows["amount"].astype(np.float64) * (ordered.astype(np.int64) - (rows["kind"] == REFUND))

    def next_outcome(self, owners: Ints, times: Ints) -> Ints:
        """When each of these customers next orders; or for subscriptions, cancels."""
        return (self._cancels if self._churn == "cancel" else self._orders).first_from(owners, times)

    def rule(self, days: float) -> tuple[Ints, Ints]:
        """Whom the plain rule, no order for this many days, would alert, and when."""
        owners, times = self._followed_by_silence(round(days * DAY))
        alerted = times + round(days * DAY)
        subscribed = self._cancels.first_from(owners, times) > alerted
        return owners[subscribed], alerted[subscribed]

    def volume(self, times: Ints) -> int:
        return int(((times >= self.start) & (times < self.until)).sum())

    def score(self, owners: Ints, times: Ints, high_spend: float, repeat: bool | None = None) -> Scorecard:
        """`repeat` picks the customers with, or without, a second order day by then."""
        alerts = Timeline(owners, times)
        judged = (times >= self.start) & (times < self.until) & self._are(repeat, owners, times)
        owners, times = owners[judged], times[judged]
        last_order = self._orders.last_before(owners, times)
        silent_days = ((times - last_order) / DAY)[last_order != NEVER]

        lapsed, opens, closes = self._lapses()
        counted = (
            (opens >= self.start) & (closes <= self.until + self._horizon) & self._are(repeat, lapsed, closes - DAY)
        )
        lapsed, opens, closes = lapsed[counted], opens[counted], closes[counted]
        caught = alerts.first_from(lapsed, opens) < closes
        spend = self._usual_spend(lapsed, self._orders.last_before(lapsed, closes - DAY))
        return Scorecard(
            alerts=len(times),
            alerts_a_week=len(times) * WEEK / (self.until - self.start),
            precision=_mean((self.next_outcome(owners, times) < times + self._horizon) == (self._churn == "cancel")),
            median_days_silent=float(np.median(silent_days)) if len(silent_days) else np.nan,
            lapses=len(lapsed),
            caught_in_time=_mean(caught),
            top_fifth_caught_in_time=_mean(caught[(spend >= high_spend) & (high_spend > 0)]),
            revenue_caught_in_time=float(spend[caught].sum()),
        )

    def _lapses(self) -> tuple[Ints, Ints, Ints]:
        """Whose each lapse is, and the stretch in which an alert is in time."""
        if self._churn == "cancel":
            return self._cancels.owners, self._cancels.times - self._horizon, self._cancels.times
        owners, times = self._followed_by_silence(self._horizon)
        # Silence is counted in whole days, so an alert on the day that completes the horizon is in time.
        return owners, times + 1, times + self._horizon + DAY

    def _followed_by_silence(self, length: int) -> tuple[Ints, Ints]:
        orders = self._orders
        last_copy = orders.rank(orders.owners, orders.times + 1) == np.arange(len(orders.times)) + 1
        lapse = last_copy & (orders.first_from(orders.owners, orders.times + 1) > orders.times + length)
        return orders.owners[lapse], orders.times[lapse]

    def _are(self, repeat: bool | None, owners: Ints, at: Ints) -> Mask:
        first = self._orders.first_from(owners, np.zeros_like(at))
        repeats: Mask = self._orders.last_before(owners, at) // DAY > first // DAY
        return np.ones_like(repeats) if repeat is None else repeats == repeat

    def _usual_spend(self, owners: Ints, last_order: Ints) -> Floats:
        return self._payments.total(self._signed, owners, last_order + 1 - self._horizon, last_order + 1).clip(min=0)


def _mean(flags: Mask) -> float:
    return float(flags.mean()) if len(flags) else np.nan

"""The alerts that each threshold would have sent, by the monitor's own replay, beside those of two plain rules."""

from dataclasses import dataclass, replace

import numpy as np

from churn_core.alerts.policy import PolicyChoices
from churn_core.definitions.base import Definition
from churn_core.events.log import EventLog
from churn_core.model.scoring import Model
from churn_core.monitor.context import Context
from churn_core.monitor.replay import replay
from churn_core.progress import Progress
from trainer.evaluation.scorecard import RULE_SHARES, Judge, Raises, Scorecard

BUYERS = {"all": None, "repeat": True, "one_time": False}
POOR_PRECISION = 1 / 3
STEPS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1)


@dataclass(frozen=True)
class ThresholdResult:
    threshold: float
    auto: bool
    buyers: dict[str, Scorecard]
    rule_days: int
    """The least N at which "no order for N days" sends no more alerts."""
    rule: dict[str, Scorecard]
    own_gap_share: float | None
    """The own-gap rule's earliest setting that is as precise for repeat buyers, if there is one."""
    own_gap: Scorecard | None
    """That setting's alerts, or else the latest setting's. None for subscriptions, which have no limit."""

    @property
    def alerts_a_week(self) -> float:
        return self.buyers["all"].alerts_a_week

    @property
    def against_rule(self) -> tuple[Scorecard, Scorecard]:
        """Our alerts and the yardstick's, on the same customers."""
        return (self.buyers["repeat"], self.own_gap) if self.own_gap else (self.buyers["all"], self.rule["all"])


@dataclass(frozen=True)
class AlertTrial:
    definition: Definition
    start: int
    until: int
    base_rate: float
    rows: list[ThresholdResult]
    """`auto` first, then the rest from low to high."""
    capacity: float | None

    @property
    def within_capacity(self) -> ThresholdResult | None:
        """The one that catches most. Spare capacity is no reason to go below `auto` for mostly false alarms."""

        def fits(row: ThresholdResult) -> bool:
            useful = row.threshold >= self.rows[0].threshold or row.buyers["all"].precision >= POOR_PRECISION
            return useful and self.capacity is not None and row.alerts_a_week <= self.capacity

        def catch(row: ThresholdResult) -> tuple[float, float]:
            return row.buyers["all"].revenue_caught_in_time, row.buyers["all"].caught_in_time

        return max(filter(fits, self.rows), key=catch, default=None)

    @property
    def advised(self) -> ThresholdResult:
        """A higher threshold may only put alerts off. Then it is better to keep `auto` and work part of its list."""
        auto, fitting = self.rows[0], self.within_capacity
        if not (fitting and self.capacity):
            return auto
        worked = self.capacity / max(auto.alerts_a_week, self.capacity)
        return auto if fitting.buyers["all"].caught_in_time < worked * auto.buyers["all"].caught_in_time else fitting

    def scorecard(self, row: ThresholdResult) -> Scorecard:
        """For everyone whom the default policy may alert."""
        return row.buyers["all" if self.definition.alerts_first_time_buyers else "repeat"]


def threshold_grid(highest_risk: float) -> list[float]:
    """Up to ten round thresholds that span the risks."""
    step = next(step for step in STEPS if 10 * step >= highest_risk)
    return [round(k * step, 3) for k in range(1, 11) if (k - 1) * step <= highest_risk and k * step < 1]


def try_thresholds(
    model: Model, log: EventLog, start: int, end: int, sampled: float, capacity: float | None, progress: Progress
) -> AlertTrial:
    """`log` holds the `sampled` share of the customers. Volumes and revenue are scaled up to all of them."""
    card, definition = model.card, model.definition
    judge = Judge(log, definition, start, end - definition.trial_period, end)
    waits = np.unique(np.geomspace(1, 4 * card.horizon_days, 80).round()).astype(int).tolist()
    volumes = {days: judge.score(judge.fixed_wait_rule(days)).alerts for days in waits}

    def scorecards(raises: Raises) -> dict[str, Scorecard]:
        cards = {name: judge.score(raises, card.high_spend, repeat) for name, repeat in BUYERS.items()}
        return {
            name: replace(
                c, alerts_a_week=c.alerts_a_week / sampled, revenue_caught_in_time=c.revenue_caught_in_time / sampled
            )
            for name, c in cards.items()
        }

    def result_of(threshold: float) -> ThresholdResult:
        alerts = replay(log, Context(model=model, choices=PolicyChoices(threshold)), start, end)
        ours, share, own_gap = scorecards(Raises.of(alerts, log)), None, None
        days = next((d for d in waits if volumes[d] <= 1.02 * ours["all"].alerts), min(waits, key=volumes.__getitem__))
        if definition.waits_for_order:
            share = judge.own_gap_rule_as_precise(ours["repeat"].precision)
            own_gap = scorecards(judge.own_gap_rule(share or RULE_SHARES[-1]))["repeat"]
        fixed_wait = scorecards(judge.fixed_wait_rule(days))
        return ThresholdResult(threshold, threshold == card.threshold, ours, days, fixed_wait, share, own_gap)

    grid = threshold_grid(max(card.risk_percentiles[-1], card.threshold))
    thresholds, rows = dict.fromkeys([card.threshold, *grid]), list[ThresholdResult]()
    for threshold in thresholds:
        progress("Replaying the alerts", len(rows), len(thresholds))
        rows.append(result_of(threshold))
    # The grid is coarse, so also try half a step above the highest threshold that sends too many.
    too_many = [row.threshold for row in rows if capacity and row.alerts_a_week > capacity and row.threshold in grid]
    if too_many and (between := round(max(too_many) + grid[0] / 2, 4)) not in thresholds:
        rows.append(result_of(between))
    progress("Replaying the alerts", 1, 1)
    rows.sort(key=lambda row: (not row.auto, row.threshold))
    return AlertTrial(definition, start, judge.until, judge.base_rate(), rows, capacity)

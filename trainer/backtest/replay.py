"""The real alert policy, run day by day over a stretch of history."""

from dataclasses import dataclass, replace

import numpy as np

from churn_core.alerts.policy import STATUS, Policy, after, is_raise
from churn_core.arrays import Ints
from churn_core.events.facts import facts_of
from churn_core.events.log import EventLog
from churn_core.events.window import REWRITTEN, Windows
from churn_core.model.scoring import Model
from churn_core.progress import Progress
from churn_core.times import DAY
from trainer.evaluation.scorecard import Judge, Scorecard

THRESHOLDS = tuple(step / 20 for step in range(1, 20))
BUYERS = {"all": None, "repeat": True, "one_time": False}


@dataclass(frozen=True)
class Row:
    threshold: float
    auto: bool
    buyers: dict[str, Scorecard]
    rule_days: int
    """The least N at which "no order for N days" sends no more alerts, and so the rule at its best."""
    rule: dict[str, Scorecard]


@dataclass(frozen=True)
class Replay:
    start: int
    judged_until: int
    rows: list[Row]

    def within(self, alerts_a_week: float) -> Row | None:
        """The threshold that catches most while keeping to this many alerts."""
        rows = [row for row in self.rows if row.buyers["all"].alerts_a_week <= alerts_a_week]
        return max(
            rows, key=lambda row: (row.buyers["all"].revenue_caught_in_time, row.buyers["all"].alerts), default=None
        )


def raises(
    model: Model, log: EventLog, policies: list[Policy], start: int, end: int, progress: Progress
) -> list[tuple[Ints, Ints]]:
    """For each policy, whom it raises and when. Those at risk at the start are marked silently."""
    windows, count = Windows.of(log.before(start)), len(log.customers)
    states, statuses = model.states_of(windows), [np.zeros(count, STATUS) for _ in policies]
    later = log.where(log.rows["time"] >= start)
    raised: list[list[Ints]] = [[np.zeros((2, 0), np.int64)] for _ in policies]
    for today in range(start, end, DAY):
        times = later.rows["time"]
        windows, intact = windows.merge(later.where((times >= today - DAY) & (times < today)))
        states[intact == REWRITTEN] = model.blank(1)
        states = model.advance(states, windows, np.maximum(intact, 0))
        facts, now = facts_of(windows, model.card.horizon), np.full(count, today)
        risk, silently = model.risk(states, facts["last_row"], now), np.full(count, today == start)
        for index, policy in enumerate(policies):
            actions = policy.decide(statuses[index], facts, risk, now)
            acted = np.flatnonzero(actions)
            statuses[index][acted] = after(
                statuses[index][acted], actions[acted], facts[acted], now[acted], silently[acted]
            )
            sent = np.flatnonzero(is_raise(actions) & ~silently)
            raised[index].append(np.stack([sent, now[sent]]))
        progress("Replaying the alert policy", today - start + DAY, end - start)
    return [(owners, times) for owners, times in map(np.hstack, raised)]


def replay(model: Model, log: EventLog, start: int, end: int, share: float, progress: Progress) -> Replay:
    """`log` holds this share of the customers. Counts and revenue are scaled up to all of them."""
    card = model.card
    judge = Judge(log, card.churn, card.horizon, start, end)
    policies = [Policy.of(card, threshold) for threshold in (None, *THRESHOLDS)]
    waits = np.unique(np.geomspace(1, 4 * card.horizon_days, 80).round()).astype(int).tolist()
    volumes = {days: judge.volume(judge.rule(days)[1]) for days in waits}

    def scorecards(owners: Ints, times: Ints) -> dict[str, Scorecard]:
        cards = {name: judge.score(owners, times, card.high_spend, repeat) for name, repeat in BUYERS.items()}
        return {
            name: replace(
                c, alerts_a_week=c.alerts_a_week / share, revenue_caught_in_time=c.revenue_caught_in_time / share
            )
            for name, c in cards.items()
        }

    rows: list[Row] = []
    for policy, alerts in zip(policies, raises(model, log, policies, start, end, progress), strict=True):
        volume = judge.volume(alerts[1])
        days = next((days for days in waits if volumes[days] <= 1.02 * volume), min(waits, key=volumes.__getitem__))
        rows.append(Row(policy.threshold, not rows, scorecards(*alerts), days, scorecards(*judge.rule(days))))
    return Replay(start, judge.until, rows)

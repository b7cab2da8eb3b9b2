"""From a history and the settings to a model bundle."""

from collections.abc import Callable

from churn_core.events.log import EventLog
from churn_core.model.bundle import Bundle
from churn_core.model.card import Churn
from churn_core.progress import Progress, unwatched
from churn_core.settings import Settings
from churn_core.times import DAY, wall_clock
from trainer.evaluation.protocol import outcomes_at
from trainer.fitting.fit import Recipe, fit
from trainer.fitting.horizon import settle_horizon

EXTREME_RATE = 0.02


def train_bundle(
    log: EventLog,
    until: int,
    settings: Settings,
    *,
    say: Callable[[str], None],
    seed: int = 0,
    progress: Progress = unwatched,
) -> Bundle:
    log, churn = log.before(until), settings.churn or "inactivity"
    horizon = settle_horizon(log, until, churn, settings.horizon)
    say(f"The horizon is {horizon.days:g} days: {horizon.why}.")
    _remark_on_extremes(log, until, round(horizon.days * DAY), churn, say)
    recipe = Recipe(churn, horizon.days, seed=seed, device=settings.device)
    return Bundle.of(fit(log, until, recipe, progress).model, wall_clock())


def _remark_on_extremes(log: EventLog, until: int, horizon: int, churn: Churn, say: Callable[[str], None]) -> None:
    outcomes = outcomes_at(log, until - horizon, horizon, churn)
    churned = outcomes.churned[outcomes.active]
    if len(churned) and not EXTREME_RATE < churned.mean() < 1 - EXTREME_RATE:
        who, remedy = ("everyone", "longer") if churned.mean() > 0.5 else ("no one", "shorter")
        advice = f" A {remedy} --horizon may tell customers apart." if churn == "inactivity" else ""
        say(f"Nearly {who} churns: {churned.sum():,} of {len(churned):,} active customers in the last horizon.{advice}")

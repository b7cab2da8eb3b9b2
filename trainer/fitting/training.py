"""From a history and the settings to a model."""

from collections.abc import Callable

from churn_core.events.log import EventLog
from churn_core.model.card import Architecture
from churn_core.model.scoring import Model
from churn_core.progress import Progress, unwatched
from churn_core.times import DAY
from churn_io.settings import Settings
from trainer.evaluation.protocol import outcomes_at
from trainer.fitting.candidates import choose_recipe
from trainer.fitting.fit import MAX_EVENTS, Recipe, fit, sample_customers
from trainer.fitting.horizon import settle_horizon

EXTREME_RATE = 0.02

Say = Callable[[str], None]


def recipe_for(settings: Settings, horizon_days: float, seed: int = 0) -> Recipe:
    architecture = Architecture(settings.cell, settings.units, settings.layers)
    return Recipe(settings.churn or "inactivity", horizon_days, architecture, settings.lookback, seed, settings.device)


def train_model(
    log: EventLog, until: int, settings: Settings, *, say: Say, seed: int = 0, progress: Progress = unwatched
) -> Model:
    log = sample_customers(log.before(until), MAX_EVENTS)
    horizon = settle_horizon(log, until, settings.churn or "inactivity", settings.horizon)
    if settings.horizon is None:
        say(f"The horizon is {horizon.days:g} days: {horizon.why}.")
    recipe = recipe_for(settings, horizon.days, seed)
    _remark_on_extremes(log, until, recipe, say)
    recipe, why = choose_recipe(log, until, recipe, progress)
    if why:
        say(why)
    return fit(log, until, recipe, progress).model


def _remark_on_extremes(log: EventLog, until: int, recipe: Recipe, say: Say) -> None:
    horizon = round(recipe.horizon_days * DAY)
    outcomes = outcomes_at(log, until - horizon, horizon, recipe.churn)
    churned = outcomes.churned[outcomes.active]
    if len(churned) and not EXTREME_RATE < churned.mean() < 1 - EXTREME_RATE:
        who, remedy = ("everyone", "longer") if churned.mean() > 0.5 else ("no one", "shorter")
        advice = f" A {remedy} --horizon may tell customers apart." if recipe.churn == "inactivity" else ""
        say(f"Nearly {who} churns: {churned.sum():,} of {len(churned):,} active customers in the last horizon.{advice}")

"""From a history and the settings to a model."""

from collections.abc import Callable
from typing import NamedTuple

from churn_core.definitions.base import Definition
from churn_core.events.log import EventLog
from churn_core.model.card import Architecture
from churn_core.model.scoring import Model
from churn_core.progress import Progress, unwatched
from churn_core.times import DAY
from churn_io.settings import Settings
from trainer.fitting.candidates import Selection, choose_recipe
from trainer.fitting.fit import MAX_EVENTS, Recipe, fit, sample_customers
from trainer.fitting.horizon import settle_horizon

EXTREME_RATE = 0.02

Say = Callable[[str], None]


class Trained(NamedTuple):
    model: Model
    selection: Selection


def recipe_for(settings: Settings, kind: type[Definition], horizon_days: float, seed: int = 0) -> Recipe:
    architecture = Architecture(settings.cell, settings.units, settings.layers)
    return Recipe(kind.name(), horizon_days, architecture, settings.lookback, seed, settings.device)


def train_model(
    log: EventLog,
    until: int,
    kind: type[Definition],
    settings: Settings,
    *,
    say: Say,
    seed: int = 0,
    progress: Progress = unwatched,
) -> Trained:
    log = sample_customers(log.before(until), MAX_EVENTS)
    horizon = settle_horizon(log, until, kind, settings.horizon)
    if settings.horizon is None:
        say(f"The horizon is {horizon.days:g} days: {horizon.why}.")
    selection = choose_recipe(log, until, recipe_for(settings, kind, horizon.days, seed), progress)
    churned = selection.period.churned
    if len(churned) and not EXTREME_RATE < churned.mean() < 1 - EXTREME_RATE:
        who, days = "everyone" if churned.mean() > 0.5 else "no one", (until - selection.period.cutoff) / DAY
        say(f"Nearly {who} churns: {churned.sum():,} of {len(churned):,} active customers in the last {days:.0f} days.")
    if selection.why:
        say(selection.why)
    return Trained(fit(log, until, selection.recipe, progress).model, selection)

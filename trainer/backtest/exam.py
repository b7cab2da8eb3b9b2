"""What a method is given. It holds nothing from the cutoff on, so no method can leak."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from churn_core.arrays import Floats, Ints, Mask
from churn_core.events.facts import facts_of, is_scored
from churn_core.events.log import EventLog
from churn_core.events.span import start_of
from churn_core.events.window import Windows
from churn_core.progress import Progress, unwatched
from churn_core.times import DAY
from trainer.backtest.handmade import Handmade
from trainer.fitting.fit import Recipe

CUTOFFS = 24
MOST_ROWS = 120_000


class CannotFit(Exception):
    """This method cannot work on this data. The message says why."""


@dataclass(frozen=True)
class Past:
    """Customers at earlier cutoffs, and the wait that followed each, cut off at the horizon or the exam."""

    features: Floats
    wait_days: Floats
    happened: Mask
    complete: Mask
    """Whether the whole horizon after the cutoff has been seen."""


class Exam:
    def __init__(self, log: EventLog, cutoff: int, recipe: Recipe, progress: Progress = unwatched) -> None:
        self.log, self.cutoff, self.recipe, self.progress = log.before(cutoff), cutoff, recipe, progress
        self.horizon = round(recipe.horizon_days * DAY)
        self.windows = Windows.of(self.log)
        self.customers: Ints = np.flatnonzero(is_scored(facts_of(self.windows, self.horizon), recipe.churn))
        """Who needs a risk."""

    def require_inactivity(self) -> None:
        if self.recipe.churn != "inactivity":
            raise CannotFit("it predicts orders, not cancellations")

    @cached_property
    def handmade(self) -> Handmade:
        return Handmade(self.log, self.horizon, self.recipe.churn)

    @cached_property
    def features(self) -> Floats:
        return self.handmade.at(self.customers, self.cutoff)

    @cached_property
    def past(self) -> Past:
        start, latest = start_of(self.log), self.cutoff - self.horizon
        complete = np.linspace(latest, start + (latest - start) / 5, CUTOFFS if latest > start else 0)
        censored = np.linspace(latest, self.cutoff, 5)[1:-1]
        cutoffs = np.append(complete, censored).astype(np.int64)
        owners, at = np.tile(self.windows.joined, len(cutoffs)), np.repeat(cutoffs, len(self.windows.joined))
        chosen = np.random.default_rng(self.recipe.seed).permutation(np.flatnonzero(self.handmade.scored(owners, at)))
        owners, at = owners[chosen[:MOST_ROWS]], at[chosen[:MOST_ROWS]]
        outcome, watched_until = self.handmade.outcome(owners, at), np.minimum(at + self.horizon, self.cutoff)
        wait_days = (np.minimum(outcome, watched_until) - at) / DAY
        return Past(self.handmade.at(owners, at), wait_days, outcome < watched_until, at <= latest)

    def labelled(self) -> tuple[Floats, Mask]:
        past = self.past
        churned = past.happened if self.recipe.churn == "cancel" else ~past.happened
        return past.features[past.complete], churned[past.complete]


Method = Callable[[Exam], Floats]
"""Gives the risk of each of `exam.customers`, or raises `CannotFit`."""

"""Choosing what to fit. The attention-RNN is served unless another is clearly better."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from churn_core.errors import TooLittleHistory
from churn_core.events.feed import start_of
from churn_core.events.log import EventLog
from churn_core.model.scoring import Model
from churn_core.progress import Progress
from churn_core.times import DAY
from trainer.evaluation.intervals import Resampled, auc, brier, resample
from trainer.evaluation.later_period import LaterPeriod
from trainer.fitting.fit import Recipe, fit, sample_customers

TRIAL_EVENTS = 500_000
SEASONAL_HISTORY = 2 * 365 * DAY
BRIEF_STEPS = 40
CLEAR_AUC_GAIN = 0.01
CLEAR_BRIER_GAIN = 0.02
"""Wide, since on one period a Brier score owes much to luck with the season."""


@dataclass(frozen=True)
class Selection:
    recipe: Recipe
    why: str
    """Empty if it is the recipe that was asked for."""
    period: LaterPeriod
    trial: Model | None
    """That recipe, fitted before the period. None if the history allowed no trial."""


@dataclass(frozen=True)
class _Result:
    model: Model
    auc: Resampled
    brier: Resampled

    def lead_over(self, other: "_Result", *, by_brier: bool) -> str:
        """Empty unless the lead is clear."""
        gain = (other.brier - self.brier if by_brier else self.auc - other.auc).interval
        if not (gain.low > 0 and gain.value >= (CLEAR_BRIER_GAIN if by_brier else CLEAR_AUC_GAIN)):
            return ""
        return f"the Brier score {gain.value:.3f} lower" if by_brier else f"the AUC {gain.value:.3f} higher"


def _brief(recipe: Recipe) -> Recipe:
    return replace(recipe, steps=BRIEF_STEPS)


def _flat(recipe: Recipe) -> Recipe:
    return replace(recipe, architecture=msgspec.structs.replace(recipe.architecture, recurrent=False))


def _seasonal(recipe: Recipe) -> Recipe:
    return replace(recipe, architecture=msgspec.structs.replace(recipe.architecture, seasonal=True))


def choose_recipe(log: EventLog, until: int, recipe: Recipe, progress: Progress) -> Selection:
    """Each candidate is fitted up to an earlier cutoff, and judged on the period since."""
    log, history = sample_customers(log.before(until), TRIAL_EVENTS), until - start_of(log)
    length = max(min(recipe.definition.trial_period, history // 4), DAY)
    period = LaterPeriod(log, until - length, until, recipe.definition)
    if len(np.unique(period.churned)) < 2:
        return Selection(recipe, "", period, None)

    def trial(name: str, candidate: Recipe) -> _Result:
        def watched(_: str, done: int, total: int) -> None:
            progress(f"Trying {name} on an earlier period", done, total)

        model = fit(log, period.cutoff, candidate, watched).model
        risk = period.risk(model)
        return _Result(model, *(resample(measure(period.churned, risk), period.owners) for measure in (auc, brier)))

    # The calendar and the season move everyone's risk together, which AUC cannot see.
    changes = [("a briefer fit", _brief, True), ("no recurrent part", _flat, False)]
    changes += [("the time of year", _seasonal, True)] * (history >= SEASONAL_HISTORY)
    reasons = []
    try:
        best = trial("the attention-RNN", recipe)
    except TooLittleHistory:
        return Selection(recipe, "", period, None)
    for name, change, by_brier in changes:
        rival = trial(name, change(recipe))
        if lead := rival.lead_over(best, by_brier=by_brier):
            recipe, best = change(recipe), rival
            reasons.append(f"{name} made {lead}")
    why = f"Serving {recipe.architecture.label}: on the latest {length / DAY:.0f} days, {', and '.join(reasons)}."
    return Selection(recipe, why if reasons else "", period, best.model)

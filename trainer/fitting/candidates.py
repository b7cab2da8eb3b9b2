"""Choosing what to fit. The attention-RNN is served unless another is clearly better."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from churn_core.errors import TooLittleHistory
from churn_core.events.log import EventLog
from churn_core.events.span import start_of
from churn_core.model.snapshot import Snapshot
from churn_core.progress import Progress
from churn_core.times import DAY
from trainer.evaluation.intervals import Resampled, auc, brier, resample
from trainer.evaluation.protocol import outcomes_at
from trainer.fitting.fit import Recipe, fit, sample_customers

TRIAL_EVENTS = 500_000
SEASONAL_HISTORY = 2 * 365 * DAY
BRIEF_STEPS = 40
CLEAR_AUC_GAIN = 0.01
CLEAR_BRIER_GAIN = 0.02
"""Wide, since on one period a Brier score owes much to luck with the season."""


@dataclass(frozen=True)
class _Result:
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


def choose_recipe(log: EventLog, until: int, recipe: Recipe, progress: Progress) -> tuple[Recipe, str]:
    """Each candidate is fitted up to an earlier cutoff, and judged on the period since. Also says why.

    The split is by time because that is where a network can fail unseen: it may learn the calendar
    from the customers' shared past, which helps on any other customer of the same period. A briefer
    fit stops before it does.
    """
    log, history = sample_customers(log, TRIAL_EVENTS), until - start_of(log)
    horizon = max(min(round(recipe.horizon_days * DAY), history // 4), DAY)
    cutoff = until - horizon
    outcomes = outcomes_at(log, cutoff, horizon, recipe.churn)
    active = np.flatnonzero(outcomes.active)
    churned = outcomes.churned[active]
    if len(np.unique(churned)) < 2:
        return recipe, ""

    def trial(name: str, candidate: Recipe) -> _Result:
        def watched(_: str, done: int, total: int) -> None:
            progress(f"Trying {name} on an earlier period", done, total)

        model = fit(log, cutoff, replace(candidate, horizon_days=horizon / DAY), watched).model
        risk = Snapshot.at(model, log, cutoff).risk(cutoff, active)
        return _Result(resample(auc(churned, risk), active), resample(brier(churned, risk), active))

    # The calendar and the season move everyone's risk together, which AUC cannot see.
    changes = [("a briefer fit", _brief, True), ("no recurrent part", _flat, False)]
    changes += [("the time of year", _seasonal, True)] * (history >= SEASONAL_HISTORY)
    reasons = []
    try:
        best = trial("the attention-RNN", recipe)
    except TooLittleHistory:
        return recipe, ""
    for name, change, by_brier in changes:
        rival = trial(name, change(recipe))
        if lead := rival.lead_over(best, by_brier=by_brier):
            recipe, best = change(recipe), rival
            reasons.append(f"{name} made {lead}")
    why = f"Serving {recipe.architecture.label}: on the latest {horizon / DAY:.0f} days, {', and '.join(reasons)}."
    return recipe, why if reasons else ""

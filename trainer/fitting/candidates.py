"""Choosing the architecture. The attention-RNN is served unless another is clearly better."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from churn_core.errors import TooLittleHistory
from churn_core.events.log import EventLog
from churn_core.events.span import start_of
from churn_core.model.card import Architecture
from churn_core.model.snapshot import Snapshot
from churn_core.progress import Progress
from churn_core.times import DAY
from trainer.evaluation.intervals import Resampled, auc, brier, resample
from trainer.evaluation.protocol import outcomes_at
from trainer.fitting.fit import Recipe, fit, sample_customers

TRIAL_EVENTS = 500_000
SEASONAL_HISTORY = 2 * 365 * DAY
CLEAR_AUC_GAIN = 0.01
CLEAR_BRIER_GAIN = 0.005


@dataclass(frozen=True)
class Choice:
    architecture: Architecture
    why: str = ""
    """Empty for the attention-RNN."""


def choose_architecture(log: EventLog, until: int, recipe: Recipe, progress: Progress) -> Choice:
    """Each candidate is fitted up to an earlier cutoff, and judged on the period since.

    The split is by time because that is where a recurrent network can fail unseen: it may learn the
    calendar from the customers' shared past, which helps on any customer of the same period.
    """
    log, history = sample_customers(log, TRIAL_EVENTS), until - start_of(log)
    horizon = max(min(round(recipe.horizon_days * DAY), history // 4), DAY)
    cutoff = until - horizon
    outcomes = outcomes_at(log, cutoff, horizon, recipe.churn)
    active = np.flatnonzero(outcomes.active)

    def trial(architecture: Architecture) -> tuple[Resampled, Resampled]:
        def watched(_: str, done: int, total: int) -> None:
            progress(f"Trying {architecture.label} on an earlier period", done, total)

        model = fit(log, cutoff, replace(recipe, architecture=architecture, horizon_days=horizon / DAY), watched).model
        risk, churned = Snapshot.at(model, log, cutoff).risk(cutoff, active), outcomes.churned[active]
        return resample(auc(churned, risk), active), resample(brier(churned, risk), active)

    chosen, reasons = recipe.architecture, []
    if len(np.unique(outcomes.churned[active])) < 2:
        return Choice(chosen)
    try:
        best, plain = trial(chosen), trial(flat := msgspec.structs.replace(chosen, recurrent=False))
        if (gain := (plain[0] - best[0]).interval).low > 0 and gain.value >= CLEAR_AUC_GAIN:
            chosen, best = flat, plain
            reasons.append(f"without its recurrent part the network's AUC is {gain.value:.3f} higher")
        if history >= SEASONAL_HISTORY:
            # A season moves everyone's risk together, which AUC cannot see.
            rival = trial(seasonal := msgspec.structs.replace(chosen, seasonal=True))
            gain = (best[1] - rival[1]).interval
            if gain.low > 0 and gain.value >= CLEAR_BRIER_GAIN and (rival[0] - best[0]).interval.high > 0:
                chosen = seasonal
                reasons.append(f"with the time of year the Brier score is {gain.value:.3f} lower")
    except TooLittleHistory:
        return Choice(recipe.architecture)
    why = f"Serving {chosen.label}: on the latest {horizon / DAY:.0f} days, {', and '.join(reasons)}."
    return Choice(chosen, why if reasons else "")

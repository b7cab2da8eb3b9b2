"""The gate: a candidate goes live unless the evidence is against it.

The live model has been trained on the recent past, so on the customers that it saw it would win for
ever. The comparison is therefore made on customers who are kept out of every fit. And it goes by
intervals, since on a small shop a bare limit would refuse a good model half the time.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from churn_core.arrays import Floats, Ints, Mask
from churn_core.events.log import EventLog
from churn_core.model.card import Card
from churn_core.model.scoring import Model
from churn_core.model.snapshot import Snapshot
from churn_core.shares import stable_fractions
from churn_core.times import DAY
from trainer.evaluation.intervals import auc, brier, ece, resample
from trainer.evaluation.protocol import outcomes_at
from trainer.fitting.fit import sample_customers

HOLDOUT_PERCENT = 10
HORIZONS_BACK = (1.0, 1.25, 1.5)
"""The cutoffs: the latest whose outcome is known, and two more to give a small shop more cases."""
AUC_MARGIN, BRIER_MARGIN = 0.005, 0.002
"""Seeds alone move a model about this much, which on a large shop would pass for evidence."""
WORST_ECE = 0.15
BASELINE_EVENTS = 300_000


@dataclass(frozen=True)
class Verdict:
    passed: bool
    why: str
    figures: dict[str, float]


def split_holdout(log: EventLog) -> tuple[EventLog, EventLog]:
    """Those who may be trained on, and those who never are."""
    held = stable_fractions(log.customers, "gate") < HOLDOUT_PERCENT / 100
    return log.of(np.flatnonzero(~held)), log.of(np.flatnonzero(held))


class _Cases:
    """The active customers at each cutoff, and what became of them."""

    def __init__(self, log: EventLog, until: int, card: Card) -> None:
        self._log = log
        self._cutoffs = [until - round(back * card.horizon) for back in HORIZONS_BACK]
        outcomes = [outcomes_at(log, cutoff, card.horizon, card.churn) for cutoff in self._cutoffs]
        self._active = [np.flatnonzero(outcome.active) for outcome in outcomes]
        self.owners: Ints = np.concatenate(self._active)
        self.churned: Mask = np.concatenate([outcome.churned[outcome.active] for outcome in outcomes])
        facts = np.concatenate([outcome.facts[outcome.active] for outcome in outcomes])
        at = np.repeat(self._cutoffs, [len(active) for active in self._active])
        recency = (at - np.maximum(facts["last_order"], facts["last_signup"])) / DAY
        self.recency_and_frequency = np.log1p(np.stack([recency, facts["order_days"]], 1))

    def risk(self, model: Model) -> Floats:
        pairs = zip(self._cutoffs, self._active, strict=True)
        return np.concatenate([Snapshot.at(model, self._log, at).risk(at, active) for at, active in pairs])


def judge(candidate: Model, live: Model | None, training: EventLog, holdout: EventLog, until: int) -> Verdict:
    card = candidate.card
    cases = _Cases(holdout, until, card)
    churned, owners, risk = cases.churned, cases.owners, cases.risk(candidate)
    if not (all(weights.isfinite().all() for weights in candidate.network.parameters()) and np.isfinite(risk).all()):
        return Verdict(False, "its weights or risks are not finite", {})

    rivals = {"baseline": _baseline(_Cases(sample_customers(training, BASELINE_EVENTS), until, card), cases)}
    if live and _is_yardstick(live.card, card):
        rivals["live model"] = cases.risk(live)
    own_auc, own_brier, own_ece = (resample(measure(churned, risk), owners) for measure in (auc, brier, ece))
    figures = {"held_out": len(np.unique(owners)), "auc": own_auc.value, "brier": own_brier.value, "ece": own_ece.value}
    faults = []
    for name, theirs in rivals.items():
        # The baseline is fitted to the very period that it is judged on, so it knows that period's churn
        # rate. The candidate is lent the same knowledge.
        levelled = _at_level(risk, theirs) if name == "baseline" else risk
        their_auc, their_brier = (resample(measure(churned, theirs), owners) for measure in (auc, brier))
        gain, cost = (own_auc - their_auc).interval, (resample(brier(churned, levelled), owners) - their_brier).interval
        figures |= {f"{name.split()[0]}_auc": their_auc.value, f"{name.split()[0]}_brier": their_brier.value}
        if gain.high < -AUC_MARGIN:
            faults.append(f"its AUC is {-gain.high:.3f} to {-gain.low:.3f} below the {name}'s")
        elif cost.low > BRIER_MARGIN:
            faults.append(f"its Brier score is {cost.low:.3f} to {cost.high:.3f} above the {name}'s")
    # Noise inflates ECE, in the sample and again in each draw. Reflecting the interval takes that out.
    if (least_ece := 2 * own_ece.value - own_ece.interval.high) > WORST_ECE:
        faults.append(f"it is badly calibrated, with an ECE of at least {least_ece:.2f}")

    figures = {name: round(value, 4) for name, value in figures.items() if math.isfinite(value)}
    if math.isnan(own_auc.interval.low) and not faults:
        return Verdict(True, "too few held-out outcomes to hold anything against it", figures)
    return Verdict(not faults, "; ".join(faults) or f"no worse than the {' or the '.join(rivals)}", figures)


def _is_yardstick(live: Card, candidate: Card) -> bool:
    same_question = (live.churn, live.horizon) == (candidate.churn, candidate.horizon)
    return same_question and live.holdout_percent >= HOLDOUT_PERCENT


def _baseline(training: _Cases, cases: _Cases) -> Floats:
    if len(np.unique(training.churned)) < 2 or not len(cases.owners):
        return np.full(len(cases.owners), 0.5)
    fitted = LogisticRegression().fit(training.recency_and_frequency, training.churned)
    risk: Floats = fitted.predict_proba(cases.recency_and_frequency)[:, 1]
    return risk


def _at_level(risk: Floats, other: Floats) -> Floats:
    """The risks with their odds scaled alike, until they sum to the same as `other`."""
    odds = logit(risk.clip(1e-6, 1 - 1e-6))
    if not len(risk):
        return risk
    levelled: Floats = expit(odds + brentq(lambda shift: expit(odds + shift).sum() - other.sum(), -60, 60))
    return levelled

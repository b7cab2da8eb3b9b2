"""One fit: from a log and a recipe to a model with its threshold."""

from dataclasses import dataclass, field

import msgspec
import numpy as np
import torch

from churn_core.errors import TooLittleHistory
from churn_core.events.facts import is_active
from churn_core.events.log import EventLog
from churn_core.events.span import start_of
from churn_core.events.window import Windows
from churn_core.model.card import Architecture, Card, Churn
from churn_core.model.devices import choose_device
from churn_core.model.scoring import Model
from churn_core.model.snapshot import Snapshot
from churn_core.progress import Progress, unwatched
from churn_core.shares import stable_fractions
from churn_core.times import DAY, format_iso
from trainer.fitting.descent import Curves, descend
from trainer.fitting.examples import Examples
from trainer.fitting.vocabulary import vocabulary_of

VALIDATION_SHARE = 0.1
MAX_EVENTS = 2_000_000
"""A larger log is sampled by customer: a fit draws fewer events than this in all."""
THRESHOLD_QUANTILE = 0.8
THRESHOLD_DAYS = (0, 7, 14, 21, 28)
THRESHOLD_EVENTS = 300_000


@dataclass(frozen=True)
class Recipe:
    churn: Churn
    horizon_days: float
    architecture: Architecture = field(default_factory=Architecture)
    lookback: int | None = None
    """Learn only from moments this recent. Older events still count as those moments' history."""
    seed: int = 0
    device: str = "auto"
    steps: int = 200


@dataclass(frozen=True)
class Fit:
    model: Model
    curves: Curves
    recipe: Recipe


def fit(log: EventLog, until: int, recipe: Recipe, progress: Progress = unwatched) -> Fit:
    log = sample_customers(log.before(until), MAX_EVENTS)
    torch.manual_seed(recipe.seed)
    card = Card(
        churn=recipe.churn,
        horizon_days=recipe.horizon_days,
        architecture=recipe.architecture,
        vocabulary=vocabulary_of(log),
        trained_until=format_iso(until),
    )
    model = Model(card, choose_device(recipe.device, training=True))
    since = max(start_of(log), until - (recipe.lookback or until))
    windows = Windows.of(log, evict=False)
    joined = windows.joined
    joined = joined[np.argsort(stable_fractions(log.customers, "validation")[joined])]
    validation, training = (
        Examples(model, windows.take(part), since, until)
        for part in np.split(joined, [max(5, int(VALIDATION_SHARE * len(joined)))])
    )
    if not (training.exposure_days and validation.exposure_days):
        raise TooLittleHistory("Too little history: hardly any customer was active in the period to learn from.")
    curves = descend(model, training, validation, recipe.steps, np.random.default_rng(recipe.seed), progress)
    card = _with_alert_levels(model, sample_customers(log, THRESHOLD_EVENTS), until)
    metrics = {"validation_loss": round(min(curves.validation), 4), "customers": len(joined)}
    model.card = msgspec.structs.replace(card, metrics=metrics)
    return Fit(model, curves, recipe)


def sample_customers(log: EventLog, most_events: int) -> EventLog:
    """Whole customers, in an order that does not depend on how the log was put together."""
    sizes = np.bincount(log.owners, minlength=len(log.customers))
    order = np.argsort(stable_fractions(log.customers, "sample"))
    order = order[sizes[order] > 0]
    # One enormous customer must not crowd out the rest.
    return log.of(order[np.cumsum(sizes[order].clip(max=most_events // 100)) <= most_events])


def _with_alert_levels(model: Model, log: EventLog, until: int) -> Card:
    """Where the top fifth begins, by risk and by usual spend, over the last four weeks."""
    risks, active_risks, fallback, spends = [], [], [], []
    for days in THRESHOLD_DAYS:
        at = until - days * DAY
        snapshot = Snapshot.at(model, log, at)
        risk, facts = snapshot.risk(at), snapshot.facts
        active = is_active(facts, model.card.churn, at - model.card.horizon)
        regular = active & ((facts["order_days"] > 1) | (model.card.churn == "cancel"))
        risks.append(risk[regular])
        active_risks.append(risk[active])
        fallback.append(risk[snapshot.scored])
        spends.append(facts["usual_spend"][active])
    pooled, spend = np.concatenate(risks if any(map(len, risks)) else fallback), np.concatenate(spends)
    if not len(pooled):
        raise TooLittleHistory("Everyone has churned: no customer was left in the last four weeks of the events.")
    everyone = np.concatenate(active_risks) if len(spend) else pooled
    return msgspec.structs.replace(
        model.card,
        threshold=round(float(np.quantile(pooled, THRESHOLD_QUANTILE)), 6),
        high_spend=round(float(np.quantile(spend, THRESHOLD_QUANTILE)), 2) if len(spend) else 0.0,
        risk_percentiles=np.percentile(everyone, range(1, 100)).round(6).tolist(),
    )

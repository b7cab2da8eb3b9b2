"""A backtest on an event log: train, then validate, then test, each on a later period than the last."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
import numpy as np

from churn_core.arrays import Floats
from churn_core.errors import TooLittleHistory, UserError
from churn_core.events.log import EventLog
from churn_core.events.span import start_of
from churn_core.model.snapshot import Snapshot
from churn_core.progress import Progress
from churn_core.times import DAY, WEEK, format_date
from churn_io.settings import Settings
from trainer.backtest.comparison import Answers, Figures, verdict
from trainer.backtest.exam import CannotFit, Exam
from trainer.backtest.methods import OURS, RIVALS
from trainer.backtest.replay import Replay, replay
from trainer.evaluation.intervals import auc, calibration_error
from trainer.evaluation.protocol import outcomes_at
from trainer.fitting.candidates import choose_recipe
from trainer.fitting.fit import Fit, Recipe, fit, sample_customers
from trainer.fitting.horizon import MIN_HORIZONS, Horizon, settle_horizon
from trainer.fitting.training import recipe_for

MOST_EVENTS = 500_000
"""A larger log is sampled by customer."""
LEAST_REPLAY = 8 * WEEK


@dataclass(frozen=True)
class Plan:
    cutoff: int | None = None
    methods: Sequence[str] = (OURS, *RIVALS)
    folds: int = 1
    sweep: bool = False
    seed: int = 0
    replay: bool = True


@dataclass(frozen=True)
class Variation:
    name: str
    auc: float
    ece: float


@dataclass
class Backtest:
    verdict: str
    answers: Answers | None = None
    figures: dict[str, dict[str, Figures]] = field(default_factory=dict)
    """For `active` and for `all` customers."""
    notes: list[str] = field(default_factory=list)
    log: EventLog | None = None
    horizon: Horizon | None = None
    cutoffs: list[int] = field(default_factory=list)
    fitted: Fit | None = None
    """Our model at the latest cutoff."""
    replay: Replay | None = None
    sweep: list[Variation] = field(default_factory=list)


def attempt(name: str, method: Callable[[], Floats], failures: dict[str, str]) -> Floats | None:
    """A method's risks. If it cannot be fitted, it says why and the rest go on."""
    try:
        with warnings.catch_warnings(action="ignore"):
            risk = method()
        if not np.isfinite(risk).all():
            raise CannotFit("it gave risks that are not finite")
    except (CannotFit, TooLittleHistory, ValueError, np.linalg.LinAlgError) as error:
        failures[name] = str(error).splitlines()[0].rstrip(".")
        return None
    return risk


def sit(exam: Exam, methods: Sequence[str], result: Backtest, failures: dict[str, str]) -> dict[str, Floats]:
    def ours() -> Floats:
        recipe, why = choose_recipe(exam.log, exam.cutoff, exam.recipe, exam.progress)
        fitted = fit(exam.log, exam.cutoff, recipe, exam.progress)
        if result.fitted is None:
            result.fitted, result.notes = fitted, result.notes + [why] * bool(why)
        return Snapshot.of(fitted.model, exam.windows).risk(exam.cutoff, exam.customers)

    risks = {}
    for done, name in enumerate(methods):
        exam.progress(f"Methods at {format_date(exam.cutoff)}", done, len(methods))
        risks[name] = attempt(name, ours if name == OURS else partial(RIVALS[name], exam), failures)
    exam.progress(f"Methods at {format_date(exam.cutoff)}", len(methods), len(methods))
    return {name: risk for name, risk in risks.items() if risk is not None}


def backtest(whole: EventLog, end: int, settings: Settings, plan: Plan, progress: Progress) -> Backtest:
    whole, churn = whole.before(end), settings.churn or "inactivity"
    log = sample_customers(whole, MOST_EVENTS)
    try:
        # With no cutoff given, the horizon is chosen on what will lie before any cutoff that it leads to.
        seen_until = plan.cutoff or end - (end - start_of(log)) // 4
        horizon = settle_horizon(log.before(seen_until), seen_until if plan.cutoff else end, churn, settings.horizon)
        length = round(horizon.days * DAY)
        latest = plan.cutoff or end - length
        cutoffs = [latest - fold * max(length // 2, WEEK) for fold in range(plan.folds)]
        settle_horizon(log.before(cutoffs[-1]), cutoffs[-1], churn, length)
    except TooLittleHistory as error:
        cause = str(error).rstrip(".")
        return Backtest(f"The data is too thin to judge (before the test period: {cause[0].lower()}{cause[1:]}).")
    if latest + length > end + DAY:
        raise UserError(
            f"The events end on {format_date(end)}, so --cutoff can be {format_date(end - length)} at most."
        )

    result = Backtest("", log=log, horizon=horizon, cutoffs=cutoffs)
    share = len(log.customers) / len(np.unique(whole.owners))
    result.notes += [f"The figures rest on a sample of {share:.0%} of the customers."] * (share < 1)
    recipe = recipe_for(settings, horizon.days, plan.seed)
    result.answers = answers = _answers(log, recipe, plan, result, progress)
    result.figures = {"active": answers.figures(answers.active), "all": answers.figures(np.ones_like(answers.active))}
    result.verdict = verdict(answers, result.figures["active"])
    if result.fitted and plan.replay:
        result.replay = _replay(result.fitted, log, latest, end, share, result.notes, progress)
    if plan.sweep:
        result.sweep = _sweep(log, latest, recipe, progress)
    return result


def _answers(log: EventLog, recipe: Recipe, plan: Plan, result: Backtest, progress: Progress) -> Answers:
    rows, risks, failures = [], [], dict[str, str]()
    for fold, cutoff in enumerate(result.cutoffs):
        exam = Exam(log, cutoff, recipe, progress)
        risks.append(sit(exam, [name for name in plan.methods if name not in failures], result, failures))
        outcomes, who = outcomes_at(log, cutoff, exam.horizon, recipe.churn), exam.customers
        rows.append((who, np.full_like(who, fold), outcomes.active[who], outcomes.churned[who]))
    owners, folds, active, churned = map(np.concatenate, zip(*rows, strict=True))
    pooled = {name: np.concatenate([fold[name] for fold in risks]) for name in plan.methods if name not in failures}
    return Answers(owners, folds, active, churned, pooled, failures)


def _replay(
    fitted: Fit, log: EventLog, cutoff: int, end: int, share: float, notes: list[str], progress: Progress
) -> Replay | None:
    """An alert takes a horizon to judge, so the replay may start before the cutoff, with a model of its own."""
    horizon = fitted.model.card.horizon
    earliest = start_of(log) + int(MIN_HORIZONS * horizon)
    start = min(cutoff, max(end - max(2 * horizon, LEAST_REPLAY), earliest))
    if end - horizon - start < horizon // 4:
        notes.append(f"The history is too short to replay the alerts: that needs {3 * horizon // DAY} days.")
        return None
    try:
        model = fitted.model if start == cutoff else fit(log, start, fitted.recipe).model
    except TooLittleHistory as error:
        notes.append(f"The alerts could not be replayed. {error}")
        return None
    return replay(model, log, start, end, share, progress)


def _sweep(log: EventLog, cutoff: int, recipe: Recipe, progress: Progress) -> list[Variation]:
    """On the validation period, so that whoever picks a setting from it leaves the test untouched."""
    changes = [("cell", "gru"), ("cell", "lstm"), ("cell", "tanh"), ("units", 16), ("units", 64), ("layers", 2)]
    recipes = {
        f"{name} {value}": replace(recipe, architecture=msgspec.structs.replace(recipe.architecture, **{name: value}))
        for name, value in changes
    }
    for days in (max(1, round(recipe.horizon_days / 2)), round(recipe.horizon_days * 1.5)):
        recipes[f"horizon {days}d"] = replace(recipe, horizon_days=days)
    variations = []
    for done, (name, varied) in enumerate(recipes.items(), 1):
        horizon = round(varied.horizon_days * DAY)
        at = cutoff - horizon
        if at - start_of(log) >= horizon:
            outcomes = outcomes_at(log, at, horizon, recipe.churn)
            risk = Snapshot.at(fit(log, at, varied).model, log, at).risk(at)[outcomes.active]
            churned = outcomes.churned[outcomes.active]
            variations.append(Variation(name, auc(churned, risk)(np.ones(len(risk))), calibration_error(churned, risk)))
        progress("Sweeping the settings", done, len(recipes))
    return variations

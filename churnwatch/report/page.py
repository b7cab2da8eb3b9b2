"""Lays a backtest out for a retention lead: the verdict and the thresholds first, then the evidence."""

import math
from typing import Any

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_curve

from churn_core.events.log import EventLog
from churn_core.events.window import Windows
from churn_core.explain.detail import detail_of
from churn_core.times import format_date
from churnwatch.report.charts import Axis, Chart, calibration_chart, percent, survival_chart, timeline_chart
from churnwatch.report.templating import templates
from trainer.backtest import tables
from trainer.backtest.comparison import DECISION_RISK, Answers
from trainer.backtest.history import Backtest
from trainer.backtest.importance import importance
from trainer.backtest.methods import OURS
from trainer.fitting.descent import Curves
from trainer.fitting.horizon import order_gaps

EXAMPLE_QUANTILES = (0.9, 0.6, 0.2)


def render(result: Backtest, source: str, capacity: float | None) -> str:
    page: dict[str, Any] = {"charts": [], "examples": [], "importance": [], "confusion": None, "gaps": None}
    answers = result.answers
    if answers and answers.risks and len(np.unique(answers.churned[answers.active])) > 1:
        ranked = sorted(answers.risks, key=lambda name: (name != OURS, -result.figures["active"][name].auc))
        churned, risk = answers.churned[answers.active], answers.risks[ranked[0]][answers.active]
        page["charts"] = _evidence(answers, ranked)
        page["confusion"] = ranked[0], DECISION_RISK, confusion_matrix(churned, risk >= DECISION_RISK).tolist()
    if result.log and result.horizon and len(gaps := order_gaps(result.log)[0]):
        page["gaps"] = _gap_chart(gaps, result.horizon.days, result.horizon.why)
    if answers and result.log and result.fitted and page["charts"] and OURS in answers.risks:
        page["charts"].append(_curves_chart(result.fitted.curves))
        page["importance"] = importance(result.fitted.model, result.log, result.cutoffs[0])
        page["examples"] = _examples(result, answers, result.log)
    sections = tables.threshold_tables(result, capacity), tables.method_tables(result)
    return templates().get_template("report.html").render(
        page, result=result, source=source, thresholds=sections[0], methods=sections[1], date=format_date,
        advice=tables.advice(result, capacity), remarks=tables.remarks(result),
    )  # fmt: skip


def _evidence(answers: Answers, ranked: list[str]) -> list[Chart]:
    churned, risk = answers.churned[answers.active], answers.risks[ranked[0]][answers.active]
    roc = Chart(
        "ROC", Axis("stayers flagged", 0, 1, percent), Axis("leavers flagged", 0, 1, percent), "Higher is better."
    )
    roc.add("guide", [0, 1], [0, 1], tone="muted")
    fit = calibration_chart("Each point is a tenth of the customers.")
    for name, tone in reversed(list(zip(ranked, ("main", "second"), strict=False))):
        theirs = answers.risks[name][answers.active].clip(0, 1)
        false, true, _ = roc_curve(churned, theirs)
        stride = np.unique(np.linspace(0, len(false) - 1, 150).astype(int))
        roc.add("line", false[stride], true[stride], name, tone)  # type: ignore[arg-type]
        observed, predicted = calibration_curve(churned, theirs, n_bins=10, strategy="quantile")
        fit.add("line", predicted, observed, name, tone).add("dots", predicted, observed, "", tone, 3)  # type: ignore[arg-type]
    edges = np.linspace(0, 1, 21)
    everyone, leavers = np.histogram(risk, edges)[0], np.histogram(risk[churned], edges)[0]
    spread = Chart(
        "Risk among active customers", Axis("risk", 0, 1, percent), Axis("customers", 0, everyone.max() * 1.05)
    )
    spread.add("bars", edges[:-1], everyone, "stayed", "muted", 0.05).add(
        "bars", edges[:-1], leavers, "left", "main", 0.05
    )
    return [roc, fit, spread]


def _gap_chart(gaps: Any, horizon_days: float, why: str) -> Chart:
    width = math.ceil(2 * horizon_days / 40)
    counts, edges = np.histogram(gaps, np.arange(0, 2 * horizon_days + width, width))
    top = max(counts.max(), 1) * 1.05
    caption = f"The horizon is {horizon_days:g} days: {why}."
    chart = Chart("Days between a customer's orders", Axis("days", 0, edges[-1]), Axis("gaps", 0, top), caption)
    return chart.add("bars", edges[:-1], counts, sizes=width / edges[-1]).add(
        "guide", horizon_days, [0, top], "horizon", "second"
    )


def _curves_chart(curves: Curves) -> Chart:
    losses = curves.training + curves.validation
    axes = Axis("steps", 0, curves.steps[-1]), Axis("loss", min(losses) - 0.01, max(losses) + 0.01)
    chart = Chart("Training curves", *axes, "The weights kept are those that did best on the validation customers.")
    return chart.add("line", curves.steps, curves.training, "training", "second").add(
        "line", curves.steps, curves.validation, "validation"
    )


def _examples(result: Backtest, answers: Answers, log: EventLog) -> list[dict[str, Any]]:
    """Repeat customers at fixed ranks of risk, whatever became of them: none is picked for being right."""
    assert result.fitted is not None
    model, cutoff = result.fitted.model, result.cutoffs[0]
    windows = Windows.of(log.before(cutoff))
    rows = np.flatnonzero(answers.active & (answers.folds == 0) & (windows.lengths[answers.owners] >= 4))
    rows = rows[np.argsort(answers.risks[OURS][rows])]
    examples = []
    for row in dict.fromkeys(rows[int(share * len(rows))] for share in EXAMPLE_QUANTILES if len(rows)):
        owner = answers.owners[row]
        detail = detail_of(model, log.customers[owner], windows.take(np.array([owner])), cutoff, log.names)
        charts = timeline_chart(detail, model.card.threshold), survival_chart(detail, model.card.churn)
        examples.append({"detail": detail, "churned": answers.churned[row], "charts": charts})
    return examples

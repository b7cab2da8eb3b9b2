"""A backtest in words and tables. The terminal and the report show the same ones."""

from typing import Any, NamedTuple

from churn_core.times import format_date, format_iso
from trainer.backtest.history import Backtest
from trainer.backtest.methods import OURS
from trainer.backtest.replay import BUYERS
from trainer.evaluation.intervals import Interval
from trainer.evaluation.scorecard import SCORECARD_COLUMNS, Scorecard, figure

_BUYER_TITLES = {"all": "All customers", "repeat": "Repeat buyers", "one_time": "One-time buyers"}
_MEASURES = {
    "auc": "AUC", "pr_auc": "PR-AUC", "brier": "Brier", "ece": "ECE",
    "accuracy": "Accuracy", "precision": "Precision", "recall": "Recall", "f1": "F1",
}  # fmt: skip


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    marked: int | None = None


def advice(result: Backtest, capacity: float | None) -> str:
    if not (result.replay and capacity):
        return ""
    if row := result.replay.within(capacity):
        volume = row.buyers["all"].alerts_a_week
        return (
            f"For {capacity:g} alerts a week, set the threshold to {row.threshold:.2f}: it sent {volume:,.0f} a week."
        )
    fewest = min(row.buyers["all"].alerts_a_week for row in result.replay.rows)
    return f"No threshold keeps to {capacity:g} alerts a week; the fewest is {fewest:,.0f}. Work by value at risk."


def remarks(result: Backtest) -> list[str]:
    said = []
    if result.horizon:
        cutoffs = ", ".join(map(format_date, result.cutoffs))
        said.append(
            f"Horizon: {result.horizon.days:g} days ({result.horizon.why}). Models saw only events before {cutoffs}."
        )
    failures = result.answers.failures if result.answers else {}
    return [*said, *result.notes, *(f"{name} could not be fitted: {why}." for name, why in failures.items())]


def threshold_tables(result: Backtest, capacity: float | None) -> list[Table]:
    if not (replay := result.replay):
        return []
    advised = (replay.within(capacity) if capacity else None) or replay.rows[0]
    rows = [row for row in replay.rows if row.auto or row is advised or round(row.threshold * 20) % 2 == 0]
    rows.sort(key=lambda row: row.threshold)
    period = f"{format_date(replay.start)} to {format_date(replay.judged_until)}"
    columns = ["Threshold", *SCORECARD_COLUMNS, "Revenue in time"]
    columns += ["Rule: no order for", "Its alerts a week", "Its precision", "It catches in time"]

    def cells(own: Scorecard, days: int, rule: Scorecard) -> list[str]:
        volume, precision, _, caught, _ = rule.cells()
        return [*own.cells(), f"{own.revenue_caught_in_time:,.0f}", f"{days} days", volume, precision, caught]

    return [
        Table(
            f"{_BUYER_TITLES[who]}: alerts from {period}",
            columns,
            [
                [f"{r.threshold:.2f}" + " (auto)" * r.auto, *cells(r.buyers[who], r.rule_days, r.rule[who])]
                for r in rows
            ],
            rows.index(advised),
        )
        for who in BUYERS
    ]


def method_tables(result: Backtest) -> list[Table]:
    def gain(interval: Interval | None) -> str:
        return f"{figure(interval.low, '+.3f')} to {figure(interval.high, '+.3f')}" if interval else ""

    tables = []
    for who, figures in result.figures.items():
        if result.answers is None or (who == "all" and result.answers.active.all()):
            continue
        churned = result.answers.churned[result.answers.active | (who == "all")]
        ranked = sorted(figures.items(), key=lambda item: -item[1].auc)
        rows = [
            [
                name,
                *(figure(getattr(f, key), ".3f") for key in _MEASURES),
                figure(f.top_decile_lift, ".2f"),
                gain(f.auc_gain),
                gain(f.brier_gain),
            ]
            for name, f in ranked
        ]
        tables.append(
            Table(
                f"{who.capitalize()} customers: {len(churned):,}, of whom {churned.sum():,} churned",
                ["Method", *_MEASURES.values(), "Top-decile lift", "Our AUC gain, 95%", "Our Brier gain, 95%"],
                rows,
                next((index for index, (name, _) in enumerate(ranked) if name == OURS), None),
            )
        )
    if result.sweep:
        rows = [[v.name, figure(v.auc, ".3f"), figure(v.ece, ".3f")] for v in result.sweep]
        tables.append(Table("Sensitivity, on the validation period", ["Setting", "AUC", "ECE"], rows))
    return tables


def as_json(result: Backtest, capacity: float | None) -> dict[str, Any]:
    names = result.figures.get("active", {})
    advised = result.replay.within(capacity) if result.replay and capacity else None
    return {
        "verdict": result.verdict,
        "horizon_days": result.horizon.days if result.horizon else None,
        "cutoffs": [format_iso(cutoff) for cutoff in result.cutoffs],
        "methods": {name: {who: figures[name] for who, figures in result.figures.items()} for name in names},
        "not_fitted": result.answers.failures if result.answers else {},
        "thresholds": result.replay.rows if result.replay else [],
        "threshold_for_capacity": advised.threshold if advised else None,
        "sweep": result.sweep,
        "notes": result.notes,
    }

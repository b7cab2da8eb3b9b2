"""A backtest in words and tables. The terminal and the report show the same ones."""

import math
from typing import Any, NamedTuple

from churn_core.times import DAY, format_date, format_iso
from trainer.backtest.history import Backtest
from trainer.backtest.methods import OURS
from trainer.backtest.thresholds import AlertTrial
from trainer.evaluation.intervals import Interval
from trainer.evaluation.scorecard import RULE_SHARES, SCORECARD_COLUMNS, figure, least_warning

_MEASURES = {
    "auc": "AUC", "pr_auc": "PR-AUC", "brier": "Brier", "ece": "ECE",
    "accuracy": "Accuracy", "precision": "Precision", "recall": "Recall", "f1": "F1",
}  # fmt: skip


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    marked: int | None = None
    note: str = ""


def remarks(result: Backtest) -> list[str]:
    said = []
    if period := result.period:
        definition = period.splits[0].definition
        cutoffs = ", ".join(format_date(s.cutoff) for s in period.splits)
        said.append(f"Risk is the chance that {definition.words.people} {definition.say(definition.words.risk)}.")
        said.append(f"The horizon is {period.horizon.days:g} days: {period.horizon.why}.")
        said.append(f"The methods saw only events before {cutoffs}.")
    failed: dict[str, list[str]] = {}
    for name, why in result.predictions.failures.items() if result.predictions else ():
        failed.setdefault(why, []).append(name)
    return [*said, *result.notes, *(f"Not fitted, as {why}: {', '.join(names)}." for why, names in failed.items())]


def alert_tables(trial: AlertTrial) -> list[Table]:
    """The advised policy against the rules, then every threshold, for each group that the policy alerts."""
    definition = trial.definition
    advised = trial.advised
    words = trial.definition.words
    titles = {"all": f"All {words.people}"} if definition.alerts_first_time_buyers else {}
    if advised.by_value_setting and advised.by_value and advised.own_gap:
        compared = "repeat"
        titles["repeat"] = "Repeat buyers"
        titles |= {"one_time": "One-time buyers"} if definition.alerts_first_time_buyers else {}
        share, least_value = advised.by_value_setting
        rules = {
            f"Own-gap rule with as many alerts: at {share:.0%}, from a value of {least_value:,.0f}": advised.by_value,
            f"Own-gap rule as precise: at {advised.own_gap_share or RULE_SHARES[-1]:.0%}": advised.own_gap,
        }
        leaving = "lapse"
        setting = (
            "The own-gap rule alerts when a silence is past the usual gap and has used a fixed share of the customer's "
            "limit. Both of its settings were chosen with hindsight."
        )
    else:
        compared = "all"
        leaving = "cancellation"
        rules = {f"Rule: no payment for {advised.rule_days} days": advised.rule["all"]}
        setting = "The rule waits just long enough to send no more alerts than churnwatch, if it can."
    policies = {f"churnwatch: {advised.label}": advised.buyers[compared], **rules}
    tables = [
        Table(
            f"{titles[compared]}: alerts from {format_date(trial.start)} to {format_date(trial.until)}",
            ["Policy", *SCORECARD_COLUMNS],
            [[name, *card.cells()] for name, card in policies.items()],
            0,
            f"Precision is the share of those alerted who then {definition.say(words.churned)}. Warned value is the "
            "share of the leavers' value that was alerted, each weighed by the share of their time that was left. In "
            f"time means at least {least_warning(definition) / DAY:g} days before the {leaving}, and the top fifth is "
            f"by value. {setting}",
        )
    ]
    rows = [trial.limited, *trial.rows] if trial.limited else trial.rows
    for who, title in titles.items():
        cells = [
            [row.label, *row.buyers[who].cells(), figure(row.buyers[who].revenue_caught_in_time or math.nan, ",.0f")]
            for row in rows
        ]
        tables.append(
            Table(f"{title}, at each threshold", ["Threshold", *SCORECARD_COLUMNS, "Revenue in time"], cells, 0)
        )
    note = (
        f"Auto is {trial.auto_means}. Revenue in time is the {definition.say(words.value)} of those caught. It is at "
        "stake, not saved."
    )
    return [*tables[:-1], tables[-1]._replace(note=note)]


def method_tables(result: Backtest) -> list[Table]:
    def gain(interval: Interval | None, spec: str) -> str:
        return f"{figure(interval.low, spec)} to {figure(interval.high, spec)}" if interval else ""

    tables = []
    predictions = result.predictions
    people = result.period.splits[0].definition.words.people if result.period else "customers"
    for who, figures in result.figures.items():
        if predictions is None or not figures or (who == "all" and predictions.active.all()):
            continue
        churned = predictions.churned[predictions.active | (who == "all")]
        title = f"{who} {people}" if result.period else people
        ranked = sorted(figures.items(), key=lambda item: -item[1].auc)
        rows = [
            [
                name,
                *(figure(getattr(f, key), ".3f") for key in _MEASURES),
                figure(f.top_decile_lift, ".2f"),
                gain(f.auc_gain, "+.3f"),
                gain(f.brier_gain, "+.4f"),
            ]
            for name, f in ranked
        ]
        tables.append(
            Table(
                f"{title.capitalize()}: {len(churned):,} tested, of whom {churned.sum():,} left",
                ["Method", *_MEASURES.values(), "Top-decile lift", "Our AUC gain, 95%", "Our Brier gain, 95%"],
                rows,
                next((index for index, (name, _) in enumerate(ranked) if name == OURS), None),
                f"Accuracy, precision, recall and F1 count a risk of {result.threshold:.3g} or more as leaving.",
            )
        )
    if result.sweep:
        rows = [[v.name, figure(v.auc, ".3f"), figure(v.ece, ".3f")] for v in result.sweep]
        tables.append(Table("Sensitivity, on the validation period", ["Setting", "AUC", "ECE"], rows))
    return tables


def as_json(result: Backtest) -> dict[str, Any]:
    names = result.figures.get("active", {})
    period = result.period
    trial = result.alerts
    return {
        "verdict": str(result.verdict),
        "caveats": result.verdict.caveats,
        "churn": period.splits[0].definition.name() if period else None,
        "horizon_days": period.horizon.days if period else None,
        "cutoffs": [format_iso(split.cutoff) for split in period.splits] if period else [],
        "methods": {name: {who: figures[name] for who, figures in result.figures.items()} for name in names},
        "not_fitted": result.predictions.failures if result.predictions else {},
        "advice": trial.advised.command if trial else None,
        "advised": trial.advised if trial else None,
        "threshold": result.threshold,
        "thresholds": trial.rows if trial else [],
        "threshold_for_capacity": trial.within_capacity.threshold if trial and trial.within_capacity else None,
        "in_time_days": least_warning(trial.definition) / DAY if trial else None,
        "base_rate": trial.base_rate if trial else None,
        "sweep": result.sweep,
        "notes": result.notes,
    }

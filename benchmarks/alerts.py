"""How good the default alerts are on the public logs, against the own-gap rule.

Usage: python -m benchmarks.alerts FOLDER, where FOLDER holds the logs that docs/figures.md lists.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from churn_core.definitions.choice import choose_definition
from churn_core.events.log import EventLog
from churn_core.events.rows import ORDER, REFUND
from churn_core.events.span import end_of
from churn_core.model.scoring import Model
from churn_core.model.snapshot import Snapshot
from churn_core.monitor.context import Context
from churn_core.monitor.replay import replay
from churn_core.times import DAY, parse_iso
from churn_io.settings import load_settings
from churn_io.sources.files.reading import read_files
from churnwatch.terminal import remark, show_table
from trainer.evaluation.intervals import auc, calibration_error
from trainer.evaluation.protocol import labels_at
from trainer.evaluation.scorecard import Judge, Raises
from trainer.fitting.training import train_model

PERIODS = {
    "journey": ("2017-08-01", "2017-11-01", 56),
    "retail2": ("2011-03-01", "2011-07-01", 150),
    "cdnow": ("1997-10-01", "1998-01-01", 180),
}
"""Alerts from, until, and the days of follow-up."""


def judge_alerts(model: Model, log: EventLog, start: int, until: int, follow_up: int) -> dict[str, float]:
    end = end_of(log, orders_lead=True)
    judge = Judge(log, model.definition, start, until, end)
    raises = Raises.of(replay(log, Context(model=model), start, end), log)
    ours = judge.score(raises, repeat=True)
    rule = judge.score(judge.own_gap_rule(judge.own_gap_rule_as_precise(ours.precision) or 1), repeat=True)
    labels = labels_at(log, start, model.definition, end)
    risk, churned = Snapshot.at(model, log, start).risk(start)[labels.active], labels.churned[labels.active]
    return {
        "Horizon": model.card.horizon_days,
        "Alerts a week": ours.alerts_a_week,
        "Precision": ours.precision,
        "Warning": ours.warning_days,
        "The rule's": rule.warning_days,
        "Ratio": ours.warning_days / rule.warning_days,
        "On schedule": ours.on_schedule,
        "After limit": ours.after_limit,
        "Kept": judge.kept(raises, follow_up),
        "Caught": ours.caught_in_time,
        "Rule catches": rule.caught_in_time,
        "AUC": auc(churned, risk)(np.ones(len(risk))),
        "ECE": calibration_error(churned, risk),
        "Usual ÷ real spend": spend_ratio(model, log, start, labels.active & ~labels.churned),
    }


def spend_ratio(model: Model, log: EventLog, at: int, stayed: np.ndarray) -> float:
    """The usual spend of those who stayed, against what they spent in the next horizon."""
    rows = log.rows[stayed[log.owners] & (log.rows["time"] >= at) & (log.rows["time"] < at + model.card.horizon)]
    spent = rows["amount"][rows["kind"] == ORDER].sum() - rows["amount"][rows["kind"] == REFUND].sum()
    return float(model.definition.usual_spend(Snapshot.at(model, log, at).facts)[stayed].sum() / spent)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments, settings, columns = parser.parse_args(), load_settings(), {}
    torch.set_num_threads(1)
    for name, (first, last, follow_up) in PERIODS.items():
        log, start, runs = read_files([arguments.folder / f"{name}.csv.gz"], settings), parse_iso(first), []
        kind = choose_definition(log.before(start), given=None, horizon_given=False).kind
        for seed in range(arguments.seeds):
            model = train_model(log, start, kind, settings, seed=seed, say=remark).model
            runs.append(judge_alerts(model, log, start, parse_iso(last), follow_up * DAY))
            remark(f"{name}, seed {seed}: " + ", ".join(f"{key} {value:.3f}" for key, value in runs[-1].items()))
        columns[name] = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
    show_table(["", *columns], [[key, *(f"{column[key]:.3f}" for column in columns.values())] for key in runs[0]])


if __name__ == "__main__":
    main()

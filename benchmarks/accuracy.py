"""Active-customer AUC and calibration on the public logs, with default settings.

Usage: python -m benchmarks.accuracy FOLDER, where FOLDER holds the logs that docs/reference/figures.md lists.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from churn_core.definitions import definition_named
from churn_core.events.feed import end_of
from churn_core.model.scoring import Snapshot
from churn_core.times import parse_iso
from churn_io.settings import Settings, load_settings
from churn_io.sources.files.reading import read_files
from churnwatch.terminal import remark, show_table
from trainer.evaluation.intervals import calibration_error
from trainer.evaluation.later_period import labels_at
from trainer.fitting.training import train_model

PROTOCOL = [
    ("cdnow", "1998-01-02", "180d", "inactivity"),
    ("retail2", "2011-07-12", "150d", "inactivity"),
    ("journey", "2017-12-18", "14d", "inactivity"),
    ("oulad", "2015-01-29", "56d", "inactivity"),
    ("oulad", "2015-01-29", "56d", "cancel"),
]


COLUMNS = ["Set", "Churn", "AUC", "By seed", "ECE", "Worst ECE", "Churn rate", "Over threshold", "Seconds", "Served"]


def measure(file: Path, cutoff: int, churn: str, settings: Settings, seeds: int) -> list[str]:
    log = read_files([file], settings)
    kind = definition_named(churn)
    runs = []
    flagged = []
    served = set()
    for seed in range(seeds):
        started = time.perf_counter()
        model = train_model(log, cutoff, kind, settings, seed=seed, say=remark).model
        seconds = time.perf_counter() - started
        labels = labels_at(log, cutoff, model.definition, end_of(log, kind.feed_kinds()))
        risk = Snapshot.at(model, log, cutoff).risk(cutoff)[labels.active]
        churned = labels.churned[labels.active]
        runs.append((roc_auc_score(churned, risk), calibration_error(churned, risk), seconds))
        flagged.append(f"{np.count_nonzero(risk >= model.card.threshold):,}")
        served.add(model.card.architecture.label)
    auc, ece, seconds = np.transpose(runs)
    return [
        f"{auc.mean():.3f}",
        " ".join(f"{value:.3f}" for value in auc),
        f"{ece.mean():.3f}",
        f"{ece.max():.3f}",
        f"{churned.mean():.3f}",
        f"{' '.join(flagged)} of {len(risk):,}",
        f"{seconds.max():.0f}",
        ", ".join(sorted(served)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    rows = []
    torch.set_num_threads(1)
    for name, cutoff, horizon, churn in PROTOCOL:
        file = arguments.folder / f"{name}.csv.gz"
        settings = load_settings(horizon=horizon)
        rows.append([name, churn, *measure(file, parse_iso(cutoff), churn, settings, arguments.seeds)])
        remark(", ".join(rows[-1]))
    show_table(COLUMNS, rows)


if __name__ == "__main__":
    main()

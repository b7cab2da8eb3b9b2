"""Active-customer AUC and calibration on the public logs, with default settings.

Usage: python -m benchmarks.accuracy FOLDER, where FOLDER holds the logs that docs/figures.md lists.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks.rig import note
from churn_core.model.snapshot import Snapshot
from churn_core.times import parse_iso
from churn_io.settings import Settings
from churn_io.sources.files.reading import read_files
from churnwatch.terminal import show_table
from trainer.evaluation.intervals import calibration_error
from trainer.evaluation.protocol import outcomes_at
from trainer.fitting.training import train_model

PROTOCOL = [
    ("cdnow", "1998-01-02", "180d", "inactivity"),
    ("retail2", "2011-07-12", "150d", "inactivity"),
    ("journey", "2017-12-18", "14d", "inactivity"),
    ("oulad", "2015-01-29", "56d", "inactivity"),
    ("oulad", "2015-01-29", "56d", "cancel"),
]


def measure(file: Path, cutoff: int, settings: Settings, seeds: int) -> list[str]:
    log = read_files([file], settings)
    runs, served = [], set()
    for seed in range(seeds):
        started = time.perf_counter()
        model = train_model(log, cutoff, settings, seed=seed, say=note)
        seconds = time.perf_counter() - started
        outcomes = outcomes_at(log, cutoff, model.card.horizon, model.card.churn)
        risk, churned = (
            Snapshot.at(model, log, cutoff).risk(cutoff)[outcomes.active],
            outcomes.churned[outcomes.active],
        )
        runs.append((roc_auc_score(churned, risk), calibration_error(churned, risk), seconds))
        served.add(model.card.architecture.label)
    auc, ece, seconds = np.transpose(runs)
    spread = " ".join(f"{value:.3f}" for value in auc)
    return [
        f"{auc.mean():.3f}",
        spread,
        f"{ece.mean():.3f}",
        f"{ece.max():.3f}",
        f"{seconds.max():.0f}",
        ", ".join(sorted(served)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = [
        [
            name,
            churn,
            *measure(
                arguments.folder / f"{name}.csv.gz",
                parse_iso(cutoff),
                Settings(horizon=horizon, churn=churn),
                arguments.seeds,
            ),
        ]
        for name, cutoff, horizon, churn in PROTOCOL
    ]
    show_table(["Set", "Churn", "AUC", "By seed", "ECE", "Worst ECE", "Seconds to train", "Served"], rows)


if __name__ == "__main__":
    main()

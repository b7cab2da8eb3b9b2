"""Every method on three public logs: at three cutoffs each under `inactivity`, and at one under `lapse`.

Usage: python -m benchmarks.comparison FOLDER [--churn inactivity|lapse]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.rig import note
from churn_core.definitions import definition_named
from churn_core.events.feed import ORDERS, end_of
from churn_core.progress import unwatched
from churn_core.times import parse_iso
from churn_io.settings import Settings
from churn_io.sources.files.reading import read_files
from churnwatch.terminal import show_table
from trainer.backtest.history import Plan, backtest
from trainer.backtest.methods import OURS

RUNS = {
    "inactivity": {
        "cdnow": ("180d", ["1998-01-02", "1997-12-01", "1997-11-01"]),
        "retail2": ("150d", ["2011-07-12", "2011-04-28", "2011-02-12"]),
        "journey": ("14d", ["2017-12-18", "2017-11-20", "2017-10-23"]),
    },
    "lapse": {"cdnow": (None, ["1997-10-01"]), "retail2": (None, ["2011-03-01"]), "journey": (None, ["2017-08-01"])},
}
"""Each log's horizon and cutoffs. Under `lapse` they are the same as in the benchmark of the alerts."""


def compare(folder: Path, churn: str) -> None:
    runs = {}
    kind = definition_named(churn)
    for name, (horizon, cutoffs) in RUNS[churn].items():
        log = read_files([folder / f"{name}.csv.gz"], Settings())
        settings = Settings(horizon=horizon)
        for cutoff in cutoffs:
            plan = Plan(parse_iso(cutoff), replay=False)
            end = plan.cutoff + settings.horizon if horizon else end_of(log, ORDERS)
            runs[f"{name} {cutoff}"] = figures = backtest(log, end, kind, settings, plan, unwatched).figures["active"]
            note(f"{churn}, {name} {cutoff}: " + " ".join(f"{m} {f.auc:.3f}" for m, f in figures.items()))
    aucs = {m: [run[m].auc if m in run else np.nan for run in runs.values()] for m in Plan().methods}
    rows = [[m, f"{np.mean(each):.4f}", *(f"{auc:.3f}" for auc in each)] for m, each in aucs.items()]
    rows.sort(key=lambda row: row[1], reverse=True)
    eces = [f"{run[OURS].ece:.3f}" for run in runs.values()]
    show_table([f"Active AUC, {churn}", "Mean", *runs], [*rows, ["Our ECE", "", *eces]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--churn", choices=RUNS)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    for churn in [arguments.churn] if arguments.churn else RUNS:
        compare(arguments.folder, churn)


if __name__ == "__main__":
    main()

"""Every method on three public logs, at three cutoffs each. Usage: python -m benchmarks.comparison FOLDER"""

import argparse
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.rig import note
from churn_core.progress import unwatched
from churn_core.times import parse_iso
from churn_io.settings import Settings
from churn_io.sources.files.reading import read_files
from churnwatch.terminal import show_table
from trainer.backtest.history import Plan, backtest
from trainer.backtest.methods import OURS

CUTOFFS = {
    "cdnow": ("180d", ["1998-01-02", "1997-12-01", "1997-11-01"]),
    "retail2": ("150d", ["2011-07-12", "2011-04-28", "2011-02-12"]),
    "journey": ("14d", ["2017-12-18", "2017-11-20", "2017-10-23"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    torch.set_num_threads(1)
    threadpool_limits(1)
    runs = {}
    for name, (horizon, cutoffs) in CUTOFFS.items():
        log, settings = read_files([folder / f"{name}.csv.gz"], Settings()), Settings(horizon=horizon)
        for cutoff in cutoffs:
            plan = Plan(parse_iso(cutoff), replay=False)
            result = backtest(log, plan.cutoff + settings.horizon, settings, plan, unwatched)
            runs[f"{name} {cutoff}"] = result.figures["active"]
            note(f"{name} {cutoff}: " + " ".join(f"{m} {f.auc:.3f}" for m, f in result.figures["active"].items()))
    aucs = {m: [run[m].auc if m in run else np.nan for run in runs.values()] for m in Plan().methods}
    rows = [[m, f"{np.mean(each):.4f}", *(f"{auc:.3f}" for auc in each)] for m, each in aucs.items()]
    eces = [f"{run[OURS].ece:.3f}" for run in runs.values()]
    show_table(
        ["Active AUC", "Mean", *runs], [*sorted(rows, key=lambda row: row[1], reverse=True), ["Our ECE", "", *eces]]
    )


if __name__ == "__main__":
    main()

"""How many accounts of a synthetic software service are raised in eight weeks, and how early those that fade are.

Usage: python -m benchmarks.subscribers
"""

import argparse

import numpy as np
import torch

from churn_core.alerts.alert import RAISED
from churn_core.alerts.policy import PolicyChoices
from churn_core.definitions.cancel import LEAST_LIFT, Cancel
from churn_core.monitor.customers import Context
from churn_core.monitor.replay import replay
from churn_io.settings import load_settings
from churnwatch.terminal import remark, show_table
from tests.harness.events import day, log_of
from tests.harness.saas import saas, warnings_of
from trainer.fitting.training import train_model

START = day(280)
UNTIL = day(336)
END = day(420)
SETTLING = day(230)
"""The replay starts early, so that the eight weeks are those of a monitor that has been running for a while."""


def measure(seed: int) -> dict[str, list[float]]:
    service = saas(seed=seed)
    log = log_of(service.events)
    model = train_model(log, START, Cancel, load_settings(), seed=seed, say=remark).model
    percentiles = model.card.risk_percentiles
    top_fifth = max(percentiles[79], LEAST_LIFT * float(np.mean(percentiles)))
    rows = {}
    for name, threshold in {"auto": None, "The top fifth, and twice the base rate": top_fifth, "0.04": 0.04}.items():
        alerts = replay(log, Context(model=model, choices=PolicyChoices(threshold)), SETTLING, END)
        raised, healthy, leads = warnings_of([alert for alert in alerts if alert.type == RAISED], service, START, UNTIL)
        warned = [np.mean(np.array(leads) >= days) for days in (30, 7)]
        rows[name] = [threshold or model.card.threshold, raised, healthy, np.median(leads), *warned]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    torch.set_num_threads(1)
    runs = [measure(seed) for seed in range(20, 20 + parser.parse_args().seeds)]
    columns = ["Policy", "Threshold", "Raised", "Healthy", "Median days of warning", "A month ahead", "A week ahead"]
    show_table(columns, [[name, *(f"{x:.3g}" for x in np.mean([run[name] for run in runs], 0))] for name in runs[0]])


if __name__ == "__main__":
    main()

"""Stepping, recomputing and training, on the CPU and on a CUDA device if there is one."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks.workload import HORIZON_DAYS, STREAM_START, synthetic
from churn_core.events.window import Windows
from churn_core.model.bundle import Bundle
from churn_core.model.scoring import Model, Snapshot
from churnwatch.terminal import show_table
from trainer.fitting.fit import Recipe, fit


def best_ms(job: Callable[[], object], repeats: int) -> str:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return f"{1000 * min(times):,.1f}"


def last_step(model: Model, windows: Windows) -> Callable[[], object]:
    """A job that moves each customer's state over their last event."""
    is_last = np.isin(np.arange(len(windows.rows)), windows.bounds[1:] - 1)
    earlier = Snapshot.of(model, windows.where(~is_last))
    last = windows.where(is_last)
    return lambda: model.step(earlier.states.copy(), earlier.facts, last)


def main() -> None:
    torch.set_num_threads(1)
    history = synthetic(20_000, 100).history
    windows = Windows.of(history)
    rows = []
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        train = partial(fit, history, STREAM_START, Recipe("lapse", HORIZON_DAYS, device=device))
        model = Bundle.of(train().model, 0).load(device)
        cells = []
        for size in (50, 5000):
            some = windows.take(np.arange(len(windows) - size, len(windows)))
            cells.append(best_ms(last_step(model, some), 20))
        name = torch.cuda.get_device_name() if device == "cuda" else "CPU, one thread"
        rows.append([name, *cells, best_ms(partial(model.states_of, windows), 3), best_ms(train, 1)])
    show_table(["Milliseconds", "Step 50", "Step 5,000", f"Recompute {len(windows):,}", "Fit"], rows)


if __name__ == "__main__":
    main()

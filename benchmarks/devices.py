"""Stepping, recomputing and training, on the CPU and on a CUDA device if there is one."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks.workload import HORIZON_DAYS, STREAM_START, synthetic
from churn_core.events.window import Windows
from churn_core.model.bundle import Bundle
from churnwatch.terminal import show_table
from trainer.fitting.fit import Recipe, fit


def best_ms(job: Callable[[], object], repeats: int) -> str:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        job()
        times.append(time.perf_counter() - started)
    return f"{1000 * min(times):,.1f}"


def main() -> None:
    torch.set_num_threads(1)
    history = synthetic(20_000, 100).history
    windows, rows = Windows.of(history), []
    for device in ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        train = partial(fit, history, STREAM_START, Recipe("inactivity", HORIZON_DAYS, device=device))
        model, cells = Bundle.of(train().model, 0).load(device), []
        for size in (50, 5000):
            some = windows.take(np.arange(len(windows) - size, len(windows)))
            cells.append(best_ms(partial(model.advance, model.states_of(some), some, some.lengths - 1), 20))
        name = torch.cuda.get_device_name() if device == "cuda" else "CPU, one thread"
        rows.append([name, *cells, best_ms(partial(model.states_of, windows), 3), best_ms(train, 1)])
    show_table(["Milliseconds", "Step 50", "Step 5,000", f"Recompute {len(windows):,}", "Fit"], rows)


if __name__ == "__main__":
    main()

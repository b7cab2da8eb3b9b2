"""Counts a peer's events against its CPU time, after a warm-up."""

import os
import sys
import threading
import time

STUCK = 75
BATCH = "BENCHMARK_BATCH"
"""The variable that gives the batched peers the size of the worker's batches."""


class Meter:
    """Takes the warm-up and the total, in events, from the command line. Ends the process when done."""

    def __init__(self) -> None:
        self._warm_up = int(sys.argv[1])
        self._total = int(sys.argv[2])
        self._count = 0
        self._start: tuple[int, float] | None = None
        threading.Thread(target=self._give_up_if_stuck, daemon=True).start()

    def _give_up_if_stuck(self) -> None:
        """Stock Faust now and then hangs while it starts."""
        time.sleep(25)
        if not self._count:
            os._exit(STUCK)

    def add(self, events: int) -> None:
        self._count += events
        if self._start is None:
            if self._count >= self._warm_up:
                self._start = self._count, time.process_time()
        elif self._count >= self._total:
            print((self._count - self._start[0]) / (time.process_time() - self._start[1]), flush=True)
            os._exit(0)

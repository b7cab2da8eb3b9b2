"""The machine's clock. The core never reads it."""

import time


def wall_clock() -> int:
    return time.time_ns() // 1_000_000

"""How `import` and `train` grow with the data: time and peak memory of the real commands."""

import argparse
import csv
import os
import subprocess
import time
from pathlib import Path

from benchmarks.rig import empty_site, note
from benchmarks.workload import STREAM_START, messages
from churn_core.times import DAY, format_iso
from churnwatch.terminal import show_table
from churnwatch.up.processes import churnwatch_command
from tests.harness.installation import Installation

EVENTS_EACH = 10


def write_history(path: Path, customers: int) -> None:
    start = STREAM_START - 365 * DAY
    length = 365 * DAY
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["event_id", "customer_id", "timestamp", "type", "amount", "quantity"])
        for number in range(customers):
            first = format_iso(start + number * 7919 % 365 * DAY)
            writer.writerow([f"first-{number}", f"customer-{number:07}", first, "order", 40, 1])
        for at, m in messages(customers, (EVENTS_EACH - 1) * customers, start, length, seed=1):
            writer.writerow([m.event_id, m.customer_id, format_iso(at), m.type, m.amount, m.quantity])


def timed(site: Installation, *arguments: object) -> list[str]:
    started = time.perf_counter()
    command = subprocess.Popen(churnwatch_command(*arguments), env=site.environment({}), cwd=site.folder, stdout=2)
    _, status, usage = os.wait4(command.pid, 0)
    command.returncode = os.waitstatus_to_exitcode(status)
    if command.returncode:
        raise SystemExit(f"{arguments[0]} failed")
    return [f"{time.perf_counter() - started:.0f}", f"{usage.ru_maxrss / 2**20:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--customers", type=int, nargs="+", default=[100_000, 1_000_000])
    rows = []
    for customers in parser.parse_args().customers:
        with empty_site() as site:
            note(f"Writing {EVENTS_EACH * customers:,} synthetic events")
            write_history(file := site.folder / "history.csv", customers)
            training = timed(site, "train", file, "--out", "model")
            site.publish(site.folder / "model")
            rows.append([f"{EVENTS_EACH * customers:,}", f"{customers:,}", *training, *timed(site, "import", file)])
    show_table(["Events", "Customers", "train, seconds", "GB", "import, seconds", "GB"], rows)


if __name__ == "__main__":
    main()

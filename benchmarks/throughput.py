"""Events per CPU-second: the shipped worker beside other ways to do its job, in one run."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.peers.meter import BATCH, STUCK
from benchmarks.rig import copy_state, cpu_seconds, loaded_site, note, produce, redis_cpu_seconds
from benchmarks.workload import Workload, real_journey, synthetic
from churnwatch.terminal import show_table
from stream_app.worker.fetches import MOST_RECORDS
from tests.harness.installation import Installation, Service

CHUNK = 25_000
"""The worker gets the stream a chunk at a time, so that its clock moves and its timers fire throughout."""
PEERS = {
    "textbook": 10_000,
    "stock_faust": 80_000,
    "quix": 20_000,
    "quix_batched": None,
    "quix_checking": None,
    "bare_read": None,
}
"""How many events each is timed on. They read the stream as one backlog, which suits them best."""
SHARING_STATE = ("stock_faust", "quix_batched", "quix_checking")
PAUSED = "worker_paused"
QUIX_PYTHON = Path(__file__).parents[1] / ".tools/quix/bin/python"


def time_worker(site: Installation, worker: Service, workload: Workload) -> dict[str, float]:
    note("Timing the worker")
    chunk = min(CHUNK, len(workload.stream) // 10)
    site.settle(600)
    produce(site, workload.stream[:chunk])
    site.settle(600)
    before = (
        cpu_seconds(worker.process.pid),
        redis_cpu_seconds(site),
        worker.metric("churnwatch_alerts_total"),
        worker.metric("churnwatch_alerts_total", kind="raised"),
        worker.metric("churnwatch_checks_total"),
    )
    for start in range(chunk, len(workload.stream), chunk):
        produce(site, workload.stream[start : start + chunk])
        site.settle(600)
    events = len(workload.stream) - chunk
    memory = Path(f"/proc/{worker.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    result = {
        "events_per_cpu_second": events / (cpu_seconds(worker.process.pid) - before[0]),
        "events_per_redis_cpu_second": events / (redis_cpu_seconds(site) - before[1]),
        "alerts": worker.metric("churnwatch_alerts_total") - before[2],
        "raises": worker.metric("churnwatch_alerts_total", kind="raised") - before[3],
        "timer_checks": worker.metric("churnwatch_checks_total") - before[4],
        "peak_megabytes": int(memory) / 1024,
    }
    if held := site.status().held:
        raise SystemExit(f"Alerts were held, so the run does not count: {held}")
    return {name: round(value) for name, value in result.items()}


def time_worker_alone(site: Installation, events: int) -> float:
    """The worker on the peers' terms: the stream as one backlog, with alerts paused so that no timer runs."""
    note("Timing the worker with alerts paused")
    site.run("pause", group=PAUSED)
    worker = site.start("worker", group=PAUSED, scores_topic=PAUSED)

    def reading(least: float) -> tuple[float, float]:
        while (count := worker.metric("churnwatch_events_total")) < least:
            worker.child.require_running()
            time.sleep(0.25)
        return count, cpu_seconds(worker.process.pid)

    first = reading(events // 10)
    last = reading(events)
    worker.stop()
    return round((last[0] - first[0]) / (last[1] - first[1]))


def time_peer(site: Installation, name: str, events: int) -> float:
    note(f"Timing {name}")
    command = [
        QUIX_PYTHON if name.startswith("quix") else sys.executable,
        "-m",
        f"benchmarks.peers.{name.replace('checking', 'batched')}",
        str(events // 10),
        str(events),
    ]
    env = site.environment({"group": name}) | {"PYTHONPATH": str(Path(__file__).parents[1]), BATCH: str(MOST_RECORDS)}
    for _ in range(4):
        done = subprocess.run(command, env=env, cwd=site.folder, stdout=subprocess.PIPE, timeout=600)
        if done.returncode != STUCK:
            break
    done.check_returncode()
    return round(float(done.stdout.split()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--customers", type=int, default=100_000)
    parser.add_argument("--events", type=int, default=300_000, help="At least 50,000, for a steady reading.")
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--churn", choices=["lapse", "inactivity"], default="lapse")
    parser.add_argument("--journey", action="store_true", help="Use the real Complete Journey log.")
    arguments = parser.parse_args()
    if arguments.events < 50_000:
        parser.error("--events must be at least 50,000")

    workload = real_journey() if arguments.journey else synthetic(arguments.customers, arguments.events)
    events = len(workload.stream)
    with loaded_site(workload, arguments.churn) as site:
        for name in {PAUSED} | set(SHARING_STATE) & set(arguments.peers):
            copy_state(site, name)
        worker = time_worker(site, service := site.worker(), workload)
        service.stop()
        rates = {"worker": worker.pop("events_per_cpu_second")}
        rates[PAUSED] = time_worker_alone(site, events)
        for name in arguments.peers:
            note(f"So far: {rates}")
            rates[name] = time_peer(site, name, min(PEERS[name] or events, events))

    together = round(1 / (1 / rates["worker"] + 1 / worker["events_per_redis_cpu_second"]))
    worker["events_per_cpu_second_with_redis"] = together
    if arguments.json:
        print(json.dumps({"events_per_cpu_second": rates, "worker": worker}))
        return
    rows = [
        (name, f"{rate:,}", f"{rates['worker'] / rate:.2f}", f"{rates[PAUSED] / rate:.2f}")
        for name, rate in rates.items()
    ]
    show_table(["", "Events per CPU-second", "The worker, times that", "Paused, times that"], rows)
    print("\nThe worker's run: " + ", ".join(f"{name.replace('_', ' ')} {value:,}" for name, value in worker.items()))


if __name__ == "__main__":
    main()

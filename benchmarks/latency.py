"""From produce to alert on the topic under load; what a flood from one customer does to it; an idle worker's cost."""

import json
import time
from collections.abc import Iterator

import msgspec
import numpy as np
from confluent_kafka import OFFSET_END, Consumer, TopicPartition

from benchmarks.rig import cpu_seconds, loaded_site, note, produce
from benchmarks.workload import messages, synthetic
from churn_core.events.message import Message
from churn_core.times import SECOND
from churnwatch.sending import Outgoing
from churnwatch.terminal import show_table
from tests.harness.installation import Installation

CUSTOMERS, SECONDS = 100_000, 20
PROBE_EVERY = 100
"""One event in this many is an order from an alerted customer. The time to its clear is the latency."""
LOADS = [(1000, 0), (5000, 0), (5000, 100_000)]
"""Events a second, and a flood that one customer sends at the start."""


def under_load(site: Installation, alerted: Iterator[str], seed: int, rate: int, flood: int) -> list[float]:
    settings, start = site.settings, site.clock()
    reader = Consumer({"bootstrap.servers": site.broker.address, "group.id": "probe", "fetch.wait.max.ms": 10})
    reader.assign([TopicPartition(settings.alerts_topic, p, OFFSET_END) for p in range(settings.partitions)])
    reader.poll(1)
    producer, plan = site.new_producer(**{"linger.ms": 2}), []
    for number, (at, message) in enumerate(messages(CUSTOMERS, rate * SECONDS, start, SECONDS * SECOND, seed)):
        probe = next(alerted) if number % PROBE_EVERY == 0 else None
        message = Message(probe, at, "order", f"probe-{number}", 30.0) if probe else message
        topic = settings.source_topics[message.type != "order"]
        plan.append(((at - start) / SECOND, topic, message.customer_id, msgspec.json.encode(message), probe))
    noise = [msgspec.json.encode(Message("bot", start + n // 10, "page_view", n)) for n in range(flood)]
    produce(site, [Outgoing(start, False, b"bot", value) for value in noise])

    sent, latencies, began, done = {}, [], time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < SECONDS + 10 and (done < len(plan) or sent):
        while done < len(plan) and plan[done][0] <= elapsed:
            _, topic, key, value, probe = plan[done]
            producer.produce(topic, value, key)
            sent |= {probe: time.perf_counter()} if probe else {}
            done += 1
        for message in reader.consume(100, 0.002):
            if (at := sent.pop(json.loads(message.value())["subject"], None)) is not None:
                latencies.append(time.perf_counter() - at)
    reader.close()
    site.settle()
    note(f"{len(sent)} probes had been cleared by an earlier order")
    return latencies


def main() -> None:
    workload = synthetic(CUSTOMERS, 100_000)
    with loaded_site(workload) as site:
        worker = site.worker()
        for start in range(0, len(workload.stream), 25_000):
            produce(site, workload.stream[start : start + 25_000])
            site.settle()
        latest = {alert["subject"]: alert["type"] for alert in site.alerts()}
        alerted = iter([customer for customer, kind in latest.items() if kind.endswith("raised")])
        rows = []
        for seed, (rate, flood) in enumerate(LOADS, 10):
            latencies = 1000 * np.array(under_load(site, alerted, seed, rate, flood))
            rows.append([rate, flood, len(latencies), *(f"{ms:.0f}" for ms in np.percentile(latencies, [50, 99, 100]))])
        show_table(["Events a second", "Flood", "Alerts timed", "Median ms", "p99", "Worst"], rows)
        before = cpu_seconds(worker.process.pid)
        time.sleep(SECONDS)
        print(f"\nAn idle worker uses {(cpu_seconds(worker.process.pid) - before) / SECONDS:.1%} of a core.")


if __name__ == "__main__":
    main()

"""Streamed risk equals `score`, however the events arrive."""

import random
import sys

from tests.harness.events import event, shop, till, write_jsonl
from tests.harness.installation import wait_for


def past_the_caps():
    orders = [event("whale", 100 + n / 14, amount=float(n % 90)) for n in range(1300)]
    views = [event("whale", 180 + n / 50, "page_view", event_id=f"v{n}") for n in range(900)]
    return orders + views


def test_a_file_sent_in_order_gives_the_risks_of_score(site, model_dir):
    events = [*shop(150, seed=1), event("c1", 199, "never_seen_in_training"), event("once", 190)]
    site.run("models", "publish", model_dir)
    worker = site.worker()
    site.run("send", write_jsonl(site.folder / "events.jsonl", events))
    site.settle()
    site.assert_risks_match_score(events, model_dir)
    assert worker.metric("churnwatch_events_total") == len(events)
    assert worker.stop() == 0


TORCH_ON_THE_CPU = """
import sys, torch
from churn_core.model import cpu_network, torch_serving
from churnwatch.cli.app import main

if not torch.cuda.is_available():
    torch_serving.choose_device = lambda name: torch.device("cpu")
del cpu_network.CpuNetwork.step, cpu_network.CpuNetwork.hazards
main()
"""


def test_a_worker_that_serves_with_torch_gives_the_risks_and_alerts_of_the_compiled_network(site, model_dir):
    """This is the GPU's code path. Without a GPU, only the choice of device is replaced."""
    events = shop(150, seed=1) + till(200, 202)
    site.publish(model_dir)
    site.start("worker", command=lambda *args: [sys.executable, "-c", TORCH_ON_THE_CPU, *args], device="cuda").ready()
    site.send(events)
    site.settle()
    site.send(later := till(202, 230))
    site.settle()
    site.assert_risks_match_score(events + later, model_dir)
    raised = [alert["data"] for alert in site.alerts() if alert["type"].endswith("raised")]
    assert raised
    assert all(alert["risk"] >= alert["threshold"] or alert["trigger"] == "overdue" for alert in raised)


def test_two_workers_agree_with_score_on_shuffled_unkeyed_duplicates_though_one_is_killed(site, model_dir):
    rng = random.Random(2)
    events = shop(400, seed=2) + past_the_caps()
    resent_later = [{**e, "timestamp": "2024-07-15T00:00:00Z"} for e in rng.sample(events[:1500], 50)]
    events += resent_later + rng.sample(events, 800)
    rng.shuffle(events)
    site.create_topics(orders=5, interactions=3)
    site.publish(model_dir)
    workers = [site.start("worker"), site.start("worker")]
    for worker in workers:
        worker.ready()

    chunks = [events[start : start + 100] for start in range(0, len(events), 100)]
    for chunk in chunks[:30]:
        for partition in range(3):
            site.send(chunk[partition::3], key=None, partition=partition)
    wait_for(lambda: all(w.metric("churnwatch_events_total") for w in workers), "both workers to take part")
    for number, chunk in enumerate(chunks[30:]):
        site.send(chunk, key=None)
        if number == 5:
            workers[0].kill()
    site.send(closing := till(200, 202))
    site.settle()
    site.assert_risks_match_score(events + closing, model_dir)


def test_an_aborted_order_never_happened_and_markers_leave_no_lag(site, model_dir):
    events = shop(60, seed=3)
    site.publish(model_dir)
    site.worker()
    producer = site.new_producer(**{"transactional.id": site.settings.group, "compression.type": "zstd"})
    producer.init_transactions(30)
    for batch, finish in (
        (events, producer.commit_transaction),
        ([event("c1", 199.5), event("ghost", 199)], producer.abort_transaction),
    ):
        producer.begin_transaction()
        site.send(batch, producer=producer)
        finish(30)
    site.settle()
    site.assert_risks_match_score(events, model_dir)

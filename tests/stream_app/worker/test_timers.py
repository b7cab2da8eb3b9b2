"""Real workers' timers, against `replay` and against each other."""

import json

from churn_core.times import DAY, format_iso
from tests.harness.events import day, regular, shop, till, when, write_jsonl
from tests.harness.installation import time_of


def test_replay_gives_the_alerts_of_a_real_worker_each_within_a_day(site, model_dir):
    events = shop(500, days=150, seed=71)
    site.publish(model_dir)
    site.run("import", write_jsonl(site.folder / "history.jsonl", [e for e in events if when(e) < day(120)]))
    site.worker()
    site.settle()
    start = site.status().monitoring_since
    for today in range(120, 150):
        site.send([event for event in events if day(today) <= when(event) < day(today + 1)])
        site.settle()

    file = write_jsonl(site.folder / "all.jsonl", events)
    lines = site.run("replay", file, "--model", model_dir, "--from", start, "--until", format_iso(day(150))).stdout
    replayed, live = (
        {alert["id"]: alert for alert in each} for each in (map(json.loads, lines.splitlines()), site.alerts())
    )
    assert len(live) > 40
    assert {a["subject"] for a in replayed.values()} == {a["subject"] for a in live.values()}
    assert replayed.keys() == live.keys()
    assert max(abs(time_of(replayed[each]) - time_of(live[each])) for each in live) <= DAY


def test_two_workers_share_the_timers_and_check_each_once(site, model_dir):
    history = [event for number in range(8000) for event in regular(f"c{number}", 100, orders=4)]
    site.publish(model_dir)
    site.run("import", write_jsonl(site.folder / "history.jsonl", history + till(99, 100)), threshold=0.999)
    workers = [site.start("worker"), site.start("worker")]
    for worker in workers:
        worker.ready()
    site.send(till(100, 101))
    site.settle()
    due = site.store.customers.census(day(107) + 1).timers_due
    assert due >= 8000
    before = [worker.metric("churnwatch_checks_total", cause="timer") for worker in workers]
    site.send(till(101, 107), partition=0, producer=site.new_producer(**{"linger.ms": 500}))
    site.settle()
    after = [worker.metric("churnwatch_checks_total", cause="timer") for worker in workers]
    assert sum(after) - sum(before) in (due - 1, due)
    assert sum(worker.metric("churnwatch_conflicts_total") for worker in workers) <= 1

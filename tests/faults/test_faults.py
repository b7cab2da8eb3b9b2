"""A seeded storm of faults on real processes. `make faults` runs a hundred; the suite runs each kind once."""

import os
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

import numpy as np
import pytest

from churn_core.model.bundle import Bundle
from churn_core.monitor.checks import ModelEvidence
from churn_core.times import DAY
from churn_io.bundles import read_bundle, write_bundle
from churn_io.clock import wall_clock
from churn_io.monitor.live import LiveModel
from churn_io.monitor.transaction import pages_of_ids, read
from churnwatch.demo.processes import free_port, private_redis
from stream_app.worker.fetches import SESSION_SECONDS
from tests.faults.cutting_proxy import CuttingProxy
from tests.harness.broker import Broker, why_no_kafka
from tests.harness.events import day, event, log_of, shop, when
from tests.harness.installation import Installation, wait_for
from tests.harness.tools import require
from trainer.history.archive import Archive

KINDS = ["kill", "freeze", "scale", "restart_redis", "restart_broker", "cut", "swap"]
FAULTS, SEED = int(os.environ.get("FAULTS", len(KINDS))), int(os.environ.get("SEED", 0))
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
COMPACTED = {"cleanup.policy": "compact", "segment.ms": "500", "min.cleanable.dirty.ratio": "0.01"}


class Storm(ExitStack):
    def __init__(self, folder, models):
        super().__init__()
        self.rng, self.folder, self.models, self.redis_port = random.Random(SEED), folder, models, free_port()
        self.broker = self.enter_context(Broker(folder))
        self.start_redis()
        self.proxy = self.enter_context(CuttingProxy(self.redis_port, b"shopper"))
        self.site = self.enter_context(Installation(self.broker, f"redis://127.0.0.1:{self.redis_port}", folder))
        self.site.create_topics(orders=4, interactions=3, config=COMPACTED)
        self.site.publish(models[0])
        self.workers, self.batches = [], 0

    def start_redis(self):
        self.redis = self.enter_context(private_redis(self.folder, self.redis_port, "--appendonly", "yes"))

    def add_worker(self):
        self.workers.append(self.site.start("worker", redis_url=f"redis://127.0.0.1:{self.proxy.port}"))

    def send(self, events, *, may_transact=True):
        """Each codec in turn, and every other batch in a transaction. Repeats give compaction something to remove."""
        self.batches += 1
        options, transactional = (
            {"compression.type": CODECS[self.batches % len(CODECS)], "linger.ms": 20},
            self.batches % 2,
        )
        transactional = transactional and may_transact
        producer = self.site.new_producer(**options, **({"transactional.id": "storm"} if transactional else {}))
        if transactional:
            producer.init_transactions(60)
            producer.begin_transaction()
            self.site.send([event("aborted", 100, event_id=self.batches)], key="event_id", producer=producer)
            producer.abort_transaction(60)
            producer.begin_transaction()
        self.site.send(events + events[::5], key="event_id", producer=producer)
        if transactional:
            producer.commit_transaction(60)

    def kill(self, events):
        self.send(events)
        time.sleep(self.rng.uniform(0, 0.4))
        self.workers.pop().kill()
        self.add_worker()

    def freeze(self, events):
        self.add_worker()
        frozen = self.workers[-1].ready()
        self.send(events)
        time.sleep(self.rng.uniform(0, 0.1))
        frozen.process.send_signal(signal.SIGSTOP)
        time.sleep(SESSION_SECONDS + 2)
        frozen.process.send_signal(signal.SIGCONT)
        self.site.settle()
        assert self.workers.pop(0).stop() == 0

    def scale(self, events):
        for _ in range(2):
            self.add_worker()
        self.send(events[: len(events) // 2])
        for worker in self.workers:
            worker.ready()
        self.send(events[len(events) // 2 :])
        assert [self.workers.pop(self.rng.randrange(count)).stop() for count in (3, 2)] == [0, 0]

    def restart_redis(self, events):
        self.send(events)
        self.redis.process.kill()
        self.redis.process.wait()
        self.start_redis()
        wait_for(self.site.redis_answers, "Redis to load its log")

    def restart_broker(self, events):
        # Killed just after a commit, a lone broker can leave the transaction open to every reader for good.
        self.send(events, may_transact=False)
        self.broker.kill()
        self.broker.start()

    def cut(self, events):
        self.proxy.armed = True
        self.send(events)
        wait_for(lambda: not self.proxy.armed, "a commit to be cut")

    def swap(self, events):
        self.send(events)
        self.models.reverse()
        self.site.publish(self.models[0])


@pytest.mark.timeout(240 + 40 * FAULTS)
def test_a_storm_of_faults_changes_no_risk_and_loses_no_alert(model_dir, tmp_path):
    require(why_no_kafka())
    other = read_bundle(model_dir).load()
    other.weights["head.4.bias"] = other.weights["head.4.bias"] - 0.2
    write_bundle(Bundle.of(other, 0), tmp_path / "other")
    events = shop(600 + 20 * FAULTS, days=100 + 2 * FAULTS, seed=SEED, prefix="shopper")
    with Storm(tmp_path, [model_dir, tmp_path / "other"]) as storm:
        site = storm.site
        storm.send([e for e in events if when(e) < day(100)])
        storm.add_worker()
        # It only archives: there is a model, and its next refresh is a day away.
        site.store.control.set(refreshed_at=wall_clock())
        trainer = site.start("trainer", archive_every="2s")
        site.settle()
        faults = (KINDS * FAULTS)[:FAULTS]
        storm.rng.shuffle(faults)
        for number, fault in enumerate(faults):
            getattr(storm, fault)([e for e in events if 0 <= when(e) - day(100 + 2 * number) < 2 * DAY])
            site.settle(120)
            storm.workers[0].child.require_running()
        site.assert_risks_match_score(events, storm.models[0])
        assert site.status().held is None
        everything = set(log_of(events).rows.tolist())
        wait_for(lambda: set(Archive(site.settings).events().rows.tolist()) == everything, lambda: trainer.log)
        alerts = site.alerts()
        assert_alerts_are_whole(alerts, site)
        copies = len(alerts) - len({alert["id"] for alert in alerts})
        print(f"{dict(Counter(faults))}: {len(events):,} events, {len(alerts):,} alerts of which {copies} were repeats")
        offsets = [(m.partition(), m.offset()) for m in site.messages(site.settings.orders_topic)]
        assert len(offsets) < sum(site.store.offsets.read().offsets[site.settings.orders_topic, p] for p in range(4))


def assert_alerts_are_whole(alerts, site):
    ids, by_customer = defaultdict(set), defaultdict(dict)
    for alert in alerts:
        ids[alert["subject"], alert["data"]["sequence"]].add(alert["id"])
        by_customer[alert["subject"]][alert["data"]["sequence"]] = alert
    assert len(ids) > 20
    assert {len(each) for each in ids.values()} == {1}

    context = LiveModel(site.store, site.settings).context()

    def verify(customers):
        for customer, status in zip(customers.ids, customers.status, strict=True):
            theirs = by_customer.pop(customer, {})
            # Every alert that was decided is on the topic: raises and clears by turns, and one raise in a silence.
            assert sorted(theirs) == list(range(1, status["sequence"] + 1))
            assert all(alert["type"].endswith("raised") == number % 2 for number, alert in theirs.items())
            silences = [theirs[number]["data"]["last_order_at"] for number in sorted(theirs)[::2]]
            assert len(set(silences)) == len(silences)
        # And nobody who met the policy a day ago is still waiting for theirs.
        everyone, now = np.arange(len(customers)), np.full(len(customers), context.clock)
        earned = [
            context.policy.raises(ModelEvidence.gather(customers, everyone, at, context.model).cases()) != 0
            for at in (now - DAY, now)
        ]
        assert not (earned[0] & earned[1] & (customers.status["not_before"] <= context.clock)).any()

    for ids in pages_of_ids(site.store):
        read(site.store, ids, context, verify)
    assert not by_customer

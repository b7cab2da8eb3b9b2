"""A seeded storm of faults on real processes. `make faults` runs three hundred; the suite runs each kind once."""

import json
import os
import random
import signal
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import redis

from churn_core.events.identity import merged
from churn_core.events.ids import holdout_fractions
from churn_core.model.bundle import Bundle
from churn_core.monitor.checks import ModelEvidence
from churn_core.times import DAY, format_iso, parse_iso
from churn_io.bundles import read_bundle, write_bundle
from churn_io.clock import wall_clock
from churn_io.customers.transaction import CustomerUpdater, pages_of_ids, read
from churnwatch.up.processes import free_port
from stream_app.worker.fetches import SESSION_SECONDS
from tests.faults.cutting_proxy import CuttingProxy
from tests.harness.broker import Broker, why_no_kafka
from tests.harness.delivery import SECRET, Receiver
from tests.harness.events import day, event, log_of, shop, when, write_jsonl
from tests.harness.installation import Installation, time_of, wait_for
from tests.harness.monitor import lose
from tests.harness.redis_server import private_redis
from tests.harness.tools import require
from trainer.history.archive import Archive

pytestmark = pytest.mark.services

KINDS = ["kill", "freeze", "scale", "restart_redis", "restart_broker", "cut", "swap"]
KINDS += ["old_snapshot", "failover", "partial_feed", "unreadable", "undo", "unmerge", "erasure"]
KINDS += ["cut_log", "lost_customers", "stopped_import", "refusing_webhook"]
FAULTS, SEED = int(os.environ.get("FAULTS", len(KINDS))), int(os.environ.get("SEED", 0))
FIRST_DAY = 120
"""By this day the synthetic shop's trade is steady. While it still grows, the holds miss a loss of half."""
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
COMPACTED = {"cleanup.policy": "compact", "segment.ms": "500", "min.cleanable.dirty.ratio": "0.01"}


class Storm(ExitStack):
    def __init__(self, folder, models):
        super().__init__()
        self.rng, self.folder, self.models, self.redis_port = random.Random(SEED), folder, models, free_port()
        self.broker = self.enter_context(Broker(folder))
        self.new_redis_folder()
        self.start_redis()
        self.proxy = self.enter_context(CuttingProxy(self.redis_port, b"shopper"))
        self.site = self.enter_context(Installation(self.broker, f"redis://127.0.0.1:{self.proxy.port}", folder))
        self.site.create_topics(orders=4, interactions=3, config=COMPACTED)
        self.site.publish(models[0])
        self.site.store.control.change_policy({"holdout_share": 0.2})
        self.workers, self.batches, self.bystanders = [], 0, []
        self.receiver = self.enter_context(Receiver())

    def new_redis_folder(self):
        self.redis_folder = Path(tempfile.mkdtemp(dir=self.folder))

    def start_redis(self, appendonly="yes"):
        options = "--appendonly", appendonly, "--repl-diskless-sync-delay", "0"
        self.redis = self.enter_context(private_redis(self.redis_folder, self.redis_port, *options))
        self.client = redis.Redis(port=self.redis_port)

    def save_snapshot(self):
        self.client.save()
        self.snapshot = (self.redis_folder / "dump.rdb").read_bytes()

    def await_log(self):
        def written():
            state = self.client.info("persistence")
            return not (state["aof_rewrite_in_progress"] or state["aof_rewrite_scheduled"])

        wait_for(written, "Redis to write its log")

    def add_worker(self):
        self.workers.append(self.site.start("worker"))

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

    def old_snapshot(self, events):
        self.send(events)
        self.site.settle(120)
        self.redis.process.kill()
        self.redis.process.wait()
        self.new_redis_folder()
        (self.redis_folder / "dump.rdb").write_bytes(self.snapshot)
        self.start_redis(appendonly="no")
        wait_for(self.site.redis_answers, "Redis to load the snapshot")
        self.client.config_set("appendonly", "yes")
        self.await_log()
        self.keep_the_model()

    def failover(self, events):
        """The replica misses the last writes, and the old primary stays up as a replica, with its connections."""
        old, old_client, old_port = self.redis, self.client, self.redis_port
        self.redis_port = free_port()
        self.new_redis_folder()
        self.start_redis()
        self.client.replicaof("127.0.0.1", old_port)
        wait_for(lambda: self.client.info("replication")["master_link_status"] == "up", "the replica to catch up")
        self.client.replicaof("NO", "ONE")
        self.send(events[: len(events) // 2])
        self.site.settle(120)
        old_client.replicaof("127.0.0.1", self.redis_port)
        self.proxy.target = self.redis_port
        self.site.store.redis.client.connection_pool.disconnect()
        self.send(events[len(events) // 2 :])
        self.site.settle(120)
        old.process.kill()
        self.await_log()

    def keep_the_model(self):
        """A snapshot may be from before a swap."""
        if self.site.store.control.read().model.live != read_bundle(self.models[0]).card.version:
            self.site.publish(self.models[0])

    def partial_feed(self, events, garbled=lambda event: []):
        lost = [e for e in events if e["type"] == "order" and self.rng.random() < 0.5]
        self.send([e for e in events if e not in lost] + [bad for e in lost for bad in garbled(e)])
        self.site.settle(120)
        self.send(lost)

    def unreadable(self, events):
        damage = [{"timestamp": "yesterday"}, {"customer_id": None}, {"amount": 10**400}, {"quantity": [[]]}]
        self.partial_feed(events, lambda event: [event | self.rng.choice(damage)])

    def undo(self, events):
        """The last days' orders are imported in cents, and that is undone while a worker is killed."""
        self.send(events)
        self.site.settle(120)
        cents = [each | {"amount": each["amount"] * 100} for each in events if each["type"] == "order"]
        self.site.run("import", write_jsonl(self.folder / "cents.jsonl", cents), "--yes")
        self.workers.pop().kill()
        self.add_worker()
        self.site.run("imports", "undo", str(Archive(self.site.settings).imports.listed()[-1].id))
        self.save_snapshot()

    def new_bystander(self, events):
        """A first-time buyer, whom the policy never raises."""
        name = f"bystander{self.batches}"
        order = events[0] | {"customer_id": name, "type": "order", "event_id": name, "amount": 7.0}
        self.send([order])
        return order

    def unmerge(self, events):
        ours, theirs = self.new_bystander(events), self.new_bystander(events)
        mistake = theirs | {"type": "alias", "previous_id": ours["customer_id"], "event_id": f"mistake{self.batches}"}
        self.bystanders += [ours, theirs]
        self.kill([*events, mistake])
        self.site.settle(120)
        self.site.run("unmerge", ours["customer_id"])
        self.send([mistake])
        self.save_snapshot()

    def erasure(self, events):
        order = self.new_bystander(events)
        self.send(events)
        self.site.run("forget", order["customer_id"])
        self.kill([order])

    def cut_log(self, events):
        """A power cut takes the end of Redis's append-only file."""
        self.await_log()
        (file,) = self.redis_folder.glob("appendonlydir/*.incr.aof")
        size_before = file.stat().st_size
        self.send(events)
        self.site.settle(120)
        self.redis.process.kill()
        self.redis.process.wait()
        if file.exists():
            os.truncate(file, self.rng.randrange(size_before, file.stat().st_size))
        self.start_redis()
        wait_for(self.site.redis_answers, "Redis to load its log")

    def lost_customers(self, events):
        """Some records vanish, and nothing that a worker looks at shows it. Only the trainer's audit can."""
        store = self.site.store
        self.send(events)
        self.site.settle(120)
        ordered = {each["customer_id"] for each in events if each["type"] == "order"}
        lost = sorted(store.customers.with_heads(ordered))[:3]
        lose(store, *lost)
        store.control.note_recovery()
        wait_for(
            lambda: len(store.customers.with_heads(lost)) == 3 and not store.control.read().holds.short, "the audit"
        )
        self.save_snapshot()

    def stopped_import(self, events):
        """An export of the last days' orders is imported, and the command is killed and run again."""
        self.send(events)
        self.site.settle(120)
        imports = Archive(self.site.settings).imports
        count = len(imports.listed())
        file = write_jsonl(self.folder / "export.jsonl", [each for each in events if each["type"] == "order"])
        command = self.site.start("import", file, "--yes")
        wait_for(lambda: len(imports.listed()) > count, lambda: command.log)
        command.kill()
        self.site.run("import", file, "--yes")
        assert [each.state for each in imports.listed()[count:]] == ["counts"]

    def refusing_webhook(self, events):
        status = self.rng.choice([403, 410, 500])
        self.receiver.answer = lambda payload: status
        self.send(events)
        self.site.settle(120)
        self.receiver.answer = lambda payload: 200
        self.site.store.services.note_good_test("webhook")


def with_new_ids_and_refunds(events, rng):
    """Now and then a returning shopper has a new id, with an alias, and a refund names only its order."""
    ids, result = {}, []
    for each in events:
        old = ids.get(each["customer_id"], each["customer_id"])
        if each["type"] == "order" and rng.random() < 0.01 and each["customer_id"] in ids:
            new = ids[each["customer_id"]] = f"{old}+"
            result.append(each | {"type": "alias", "customer_id": new, "previous_id": old, "event_id": new})
        result.append(each | {"customer_id": ids.get(each["customer_id"], old)})
        if each["type"] == "order":
            ids.setdefault(each["customer_id"], old)
        if each["type"] == "order" and rng.random() < 0.01:
            refund = {"type": "refund", "order_id": each["event_id"], "event_id": f"{each['event_id']} refunded"}
            result.append(refund | {"timestamp": format_iso(when(each) + 1)})
    return result


@pytest.mark.timeout(240 + 40 * FAULTS)
def test_a_storm_of_faults_changes_no_risk_and_loses_no_alert(model_dir, tmp_path):
    require(why_no_kafka())
    other = read_bundle(model_dir).load()
    other.weights["head.4.bias"] = other.weights["head.4.bias"] - 0.2
    write_bundle(Bundle.of(other, 0), tmp_path / "other")
    events = shop(2000 + 20 * FAULTS, days=FIRST_DAY + 2 * FAULTS, seed=SEED, prefix="shopper")
    events = with_new_ids_and_refunds(events, random.Random(SEED))
    with Storm(tmp_path, [model_dir, tmp_path / "other"]) as storm:
        site = storm.site
        storm.send([e for e in events if when(e) < day(FIRST_DAY)])
        storm.add_worker()
        # It only archives: there is a model, and its next refresh is a day away.
        site.store.control.note_refresh("", wall_clock())
        trainer = site.start("trainer", archive_every="2s")
        site.start("deliver", webhook_url=f"{storm.receiver.url}/hook", webhook_secret=SECRET)
        site.settle()
        faults = (KINDS * FAULTS)[:FAULTS]
        storm.rng.shuffle(faults)
        for number, fault in enumerate(faults):
            if number % 4 == 0:
                storm.save_snapshot()
            getattr(storm, fault)([e for e in events if 0 <= when(e) - day(FIRST_DAY + 2 * number) < 2 * DAY])
            site.settle(120)
            for service in (storm.workers[0], trainer):
                service.child.require_running()
        wait_for(lambda: not site.status().refunds_waiting, "refunds to find their orders")
        site.settle(120)
        events += storm.bystanders
        wait_for(lambda: site.status().customers == len(merged(log_of(events)).customers), "the erased to stay erased")
        site.assert_risks_match_score(events, storm.models[0], holdout_share=0.2)
        assert site.status().held is None
        everything = contents(merged(log_of(events)))
        wait_for(lambda: contents(Archive(site.settings).events()) == everything, lambda: trainer.log)
        assert Archive(site.settings).gaps.lines() == []
        alerts = site.alerts() + [json.loads(each.value()) for each in site.messages(site.settings.holdout_topic)]
        assert_alerts_are_whole(alerts, site, faults)
        # A raise that is cleared while it waits is not sent. Each of the others must arrive.
        cleared = {alert["data"].get("alert_id") for alert in alerts if alert["type"].endswith("cleared")}
        still_open = {alert["id"] for alert in site.alerts() if alert["type"].endswith("raised")} - cleared
        site.store.services.note_good_test("webhook")
        wait_for(lambda: still_open <= {each["id"] for each in storm.receiver.taken()}, "the webhook to get each raise")
        raises = [alert for alert in alerts if alert["type"].endswith("raised")]
        orders = defaultdict(list)
        for order in (each for each in events if each["type"] == "order"):
            orders[order["customer_id"].rstrip("+")].append(when(order))
        had_ordered = Counter(
            faults[max(missed[0] - day(FIRST_DAY), 0) // (2 * DAY)]
            for alert in raises
            if (
                missed := [
                    at
                    for at in orders[alert["subject"].rstrip("+")]
                    if parse_iso(alert["data"]["last_order_at"]) < at < time_of(alert)
                ]
            )
        )
        print(f"{had_ordered.total()} of {len(raises):,} raises were about customers who had ordered: {had_ordered}")
        # An order can be withheld for a few hours before the loss shows, so a rare raise of this kind is allowed.
        assert had_ordered.total() <= max(2, 0.001 * len(raises))
        copies = len(alerts) - len({alert["id"] for alert in alerts})
        print(f"{dict(Counter(faults))}: {len(events):,} events, {len(alerts):,} alerts of which {copies} were repeats")
        offsets = [(m.partition(), m.offset()) for m in site.messages(site.settings.orders_topic)]
        assert len(offsets) < sum(site.store.offsets.read().offsets[site.settings.orders_topic, p] for p in range(4))


def contents(log):
    """An order that also came in an export is archived again, with the export's date as its version."""
    return set(log.rows[[name for name in log.rows.dtype.names if name != "version"]].tolist())


def corrects_an_undone_clear(alert, clear, faults):
    """An undo raises a customer again if its file had cleared them. The clock stands still between the two."""
    fault = faults[max(time_of(alert) - day(FIRST_DAY), 0) // (2 * DAY)]
    return fault == "undo" and clear is not None and clear["time"] == alert["time"]


def assert_alerts_are_whole(alerts, site, faults):
    ids, by_customer = defaultdict(set), defaultdict(dict)
    for alert in alerts:
        ids[alert["subject"], alert["data"]["sequence"]].add((alert["id"], alert["data"]["last_order_at"]))
        by_customer[alert["subject"].rstrip("+")][alert["data"]["sequence"]] = alert
    assert len(ids) > 20
    assert {len(each) for each in ids.values()} == {1}
    for first_id, theirs in by_customer.items():
        # A new id changes neither a shopper's side of the hold-out nor their open alert.
        assert {alert["data"]["held_out"] for alert in theirs.values()} == {holdout_fractions([first_id])[0] < 0.2}
        for number, clear in ((number, alert) for number, alert in theirs.items() if number % 2 == 0):
            assert (clear["data"]["alert_id"], clear["data"]["trigger"] == "merged") == (
                theirs[number - 1]["id"],
                False,
            )

    context = CustomerUpdater(site.store, site.settings).context()

    def verify(customers):
        for customer, status in zip(customers.ids, customers.status, strict=True):
            theirs = by_customer.pop(customer.rstrip("+"), {})
            # Every alert that was decided is on the topic: raises and clears by turns, and one raise in a silence.
            assert sorted(theirs) == list(range(1, status["sequence"] + 1))
            assert all(alert["type"].endswith("raised") == number % 2 for number, alert in theirs.items())
            silences = [
                theirs[number]["data"]["last_order_at"]
                for number in sorted(theirs)[::2]
                if not corrects_an_undone_clear(theirs[number], theirs.get(number - 1), faults)
            ]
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

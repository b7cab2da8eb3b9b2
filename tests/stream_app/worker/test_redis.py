"""Redis as ops really run it, and as it really fails."""

import subprocess
import zlib
from contextlib import ExitStack

import redis

from churn_core.events.window_rules import MAX_OF_ALL_TYPES, MAX_ORDERS
from churn_io.store.keys import SHARDS, Keys
from churnwatch.demo.processes import free_port, private_redis
from tests.harness.end_to_end import end_to_end
from tests.harness.events import event, shop, till
from tests.harness.installation import Installation, wait_for


def test_lost_writes_are_read_again_and_an_evicting_redis_stops_the_worker(broker, model_dir, tmp_path):
    port, events = free_port(), shop(120, days=100, seed=41)
    with ExitStack() as stack:
        server = stack.enter_context(private_redis(tmp_path, port))
        site = stack.enter_context(Installation(broker, f"redis://127.0.0.1:{port}", tmp_path))
        site.publish(model_dir)
        worker = site.worker()
        site.send(events[:300])
        site.settle()
        site.store.redis.client.save()
        site.send(events[300:])
        site.settle()
        wait_for(lambda: sum(broker.committed(site.settings.group).values()) == len(events), "Kafka's offsets to move")

        server.process.kill()
        server.process.wait()
        stack.enter_context(private_redis(tmp_path, port))
        wait_for(lambda: worker.metric("churnwatch_rewinds_total"), "the worker to notice")
        site.settle()
        site.assert_risks_match_score(events, model_dir)

        client = redis.Redis(port=port)
        client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        wait_for(lambda: "Set it to noeviction" in worker.get("/readyz")[1], "the worker to hold")
        assert "Set it to noeviction" in site.run("worker", check=False).stderr
        client.delete(Keys(site.settings.group).shards[3].heads)
        client.config_set("maxmemory-policy", "noeviction")
        wait_for(lambda: "churnwatch rebuild" in worker.get("/readyz")[1], "the worker to miss the evicted key")
        site.run("rebuild")
        site.settle()
        site.assert_risks_match_score(events, model_dir)


def test_end_to_end_on_a_cluster_of_three(broker, model_dir, tmp_path):
    ports = [free_port() for _ in range(3)]
    with ExitStack() as stack:
        for port in ports:
            (folder := tmp_path / str(port)).mkdir()
            stack.enter_context(
                private_redis(folder, port, "--cluster-enabled", "yes", "--cluster-port", str(free_port()))
            )
        nodes = [f"127.0.0.1:{port}" for port in ports]
        subprocess.run(["redis-cli", "--cluster", "create", *nodes, "--cluster-yes"], check=True, capture_output=True)
        wait_for(
            lambda: all(redis.Redis(port=p).cluster("info")["cluster_state"] == "ok" for p in ports), "the cluster"
        )
        end_to_end(stack.enter_context(Installation(broker, f"redis://{nodes[0]}", tmp_path)), model_dir)
        assert all(redis.Redis(port=port).dbsize() > 5 for port in ports)


def test_a_customer_who_sends_a_hundred_thousand_events_keeps_a_bounded_record(site, model_dir):
    site.publish(model_dir)
    site.worker()
    flood = [event("bot", n / 1000, "order" if n % 4 == 0 else f"view{n % 7}", event_id=n) for n in range(100_000)]
    site.send([*flood, *(others := shop(40, days=100) + till(100, 101))])
    site.settle()
    keys, client = Keys(site.settings.group).shards[zlib.crc32(b"bot") % SHARDS], site.store.redis.client
    stored = len(client.hget(keys.heads, "bot")) + sum(map(len, client.hvals(keys.logs)))
    assert 10_000 < stored < 1000 + 20 * (MAX_ORDERS + MAX_OF_ALL_TYPES)
    site.assert_risks_match_score(flood + others, model_dir)

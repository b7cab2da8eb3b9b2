"""Redis as ops really run it, and as it really fails."""

import subprocess
import sys
import tempfile
import zlib
from contextlib import ExitStack

import redis

from churn_core.events.window_rules import MAX_OF_ALL_TYPES, MAX_ORDERS
from churn_io.store.keys import SHARDS, Keys
from churnwatch.up.processes import free_port, running
from tests.harness.end_to_end import end_to_end
from tests.harness.events import day, event, shop, till, when, write_jsonl
from tests.harness.installation import Installation, http_get, wait_for
from tests.harness.redis_server import private_redis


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


def test_a_worker_that_starts_before_its_redis_waits_for_it(broker, tmp_path):
    port = free_port()
    with ExitStack() as stack:
        with private_redis(tmp_path, port):
            site = stack.enter_context(Installation(broker, f"redis://127.0.0.1:{port}", tmp_path))
        worker = site.start("worker")
        wait_for(lambda: "Redis is unavailable" in worker.log, lambda: worker.log)
        stack.enter_context(private_redis(tmp_path, port))
        worker.ready()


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


def test_a_snapshot_from_weeks_back_is_healed_with_no_alert_sent_again_and_no_id_used_twice(
    broker, model_dir, tmp_path
):
    port, events = free_port(), shop(500, days=150, seed=42)

    def stream(first, last):
        for today in range(first, last, 3):
            site.send([e for e in events if day(today) <= when(e) < day(today + 3)])
            site.settle()

    with ExitStack() as stack:
        server = stack.enter_context(private_redis(tmp_path, port))
        site = stack.enter_context(Installation(broker, f"redis://127.0.0.1:{port}", tmp_path))
        site.publish(model_dir)
        site.run("import", write_jsonl(tmp_path / "history.jsonl", [e for e in events if when(e) < day(105)]))
        worker = site.worker()
        stream(105, 111)
        site.store.redis.client.save()
        stream(111, 132)
        sent = site.alerts()
        # With the worker gone too, nothing but the topics remembers.
        worker.stop()
        server.process.kill()
        server.process.wait()
        stack.enter_context(private_redis(tmp_path, port))
        site.worker()
        site.settle()
        assert site.alerts() == sent
        stream(132, 150)
        alerts = site.alerts()
        assert len({alert["id"] for alert in alerts}) == len(alerts) > len(sent) + 20
        site.assert_risks_match_score(events, model_dir)
        assert [key for key in site.store.redis.client.scan_iter() if site.store.redis.client.ttl(key) > 60] == []


def test_a_redis_on_a_socket_that_refuses_writes_is_waited_out_and_status_says_when_it_is_full(
    broker, model_dir, tmp_path
):
    with (
        tempfile.TemporaryDirectory() as short,
        private_redis(tmp_path, free_port(), "--unixsocket", f"{short}/redis"),
        Installation(broker, f"unix://{short}/redis", tmp_path) as site,
    ):
        site.publish(model_dir)
        worker, client = site.worker(), site.store.redis.client
        for number, (name, limit) in enumerate([("min-replicas-to-write", 1), ("maxmemory", 1000)]):
            client.config_set(name, limit)
            site.send([event(f"c{number}", 1)])
            wait_for(lambda: "Redis is unavailable" in worker.log and site.status().lag, lambda: worker.log)
            assert ("maxmemory" in site.status().waiting_for) == (name == "maxmemory")
            client.config_set(name, 0)
            site.settle()
        assert (site.status().customers, worker.get("/healthz")[0]) == (2, 200)


def test_healthz_fails_while_the_engine_is_stuck(site, model_dir):
    script = (
        "from churn_io import probes; from stream_app.worker.engine import Engine; from churnwatch.cli.app import main"
    )
    script += "; import time; probes.HUNG_SECONDS = 3; Engine.apply = lambda *_: time.sleep(1000); main()"
    command, port = [sys.executable, "-c", script, "worker"], free_port()
    with running(command, site.folder / "stuck.log", site.environment({"http_port": port})) as worker:
        wait_for(lambda: http_get(port, "/healthz")[0] == 200, "the worker to start")
        wait_for(lambda: http_get(port, "/healthz")[1].startswith("the engine has been stuck"), "it to say so")
        assert http_get(port, "/healthz")[0] == 503
        worker.process.kill()

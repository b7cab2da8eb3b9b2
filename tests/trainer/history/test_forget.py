from churn_core.times import DAY, format_iso
from churn_io.clock import wall_clock
from churn_io.customers import erasure
from churn_io.customers.transaction import CustomerUpdater, applying
from tests.harness.events import day, event, log_of, regular, till, write_jsonl
from tests.harness.monitor import Monitor
from trainer.history.archive import Archive

ANN = "ann@example.com"


def test_a_forgotten_customer_stays_gone_through_a_replay_an_import_and_a_rebuild(site, model_dir):
    site.create_topics()
    site.publish(model_dir)
    site.send(history := regular(ANN, 100) + till(98, 100))
    site.worker(threshold=0.5)
    site.settle()
    site.send(till(100, 115))
    site.settle()
    site.run("trainer", "--once")
    archive, redis, group = Archive(site.settings), site.store.redis.client, site.settings.group

    def traces():
        redis.config_set("rdbcompression", "no")
        in_redis = any(ANN.encode() in redis.dump(key) for key in redis.keys(f"{group}:*"))
        return [in_redis, ANN in archive.events().customers, any(a.subject == ANN for a in archive.alerts())]

    assert traces() == [True, True, True]
    assert "Removed 13 rows" in site.run("forget", ANN).stdout
    # The removal of her score names her, and waits in Redis until the worker has published it.
    site.settle()
    assert traces() == [False, False, False]

    site.send(history)
    site.run("import", write_jsonl(site.folder / "history.jsonl", history))
    site.settle()
    redis.delete(*redis.keys(f"{group}:*"))
    site.run("rebuild")
    site.send(history)
    site.settle()
    assert traces() == [False, False, False]
    assert site.status().customers == 1

    site.send([{"customer_id": ANN, "timestamp": format_iso(wall_clock())}])
    site.settle()
    assert site.status().customers == 2


def test_a_batch_in_flight_cannot_bring_back_someone_whom_redis_had_yet_to_meet(settings):
    monitor, log, forgotten = Monitor(settings, None), log_of([event(ANN, 1)]), []

    def overtaken(records, chosen, context):
        applying(log)(records, chosen, context)
        forgotten.append(forgotten or erasure.forget(CustomerUpdater(monitor.store, settings), ANN))

    assert monitor.transact([ANN], overtaken).conflicts == 1
    assert monitor.exists(ANN) == [False]


def test_an_order_that_is_read_again_while_a_lost_tombstone_is_put_back_is_erased(settings, model, monkeypatch):
    monitor = Monitor(settings, model)
    erasure.forget(monitor.live, "ann")
    tombstones = erasure.tombstones_in(monitor.store)
    monitor.store.redis.client.delete(*(shard.erased for shard in monitor.store.keys.shards))
    put = monitor.store.customers.put_tombstone

    def after_a_worker(*arguments):
        monitor.ingest([event("ann", 5), event("ann", 5, "details", details={"name": "Ann"})])
        put(*arguments)

    monkeypatch.setattr(monitor.store.customers, "put_tombstone", after_a_worker)
    assert erasure.restore_tombstones(monitor.live, tombstones)
    assert (monitor.exists("ann"), monitor.store.details.read(["ann"])) == ([False], {})


def test_a_dormant_customer_expires_and_their_next_alert_has_a_new_id(settings, model):
    monitor = Monitor(settings, model)
    monitor.set(dormant_after=100 * DAY)
    monitor.ingest(first_life := regular(ANN, 100))
    for today in (120, 150, 199):
        monitor.tick(today)
    assert monitor.exists(ANN) == [True]
    monitor.tick(201)
    monitor.ingest(first_life)
    assert monitor.store.customers.census(0).customers == monitor.store.customers.census(0).at_risk == 0
    monitor.ingest(regular(ANN, 300))
    monitor.tick(320)
    assert [alert.data.sequence for alert in monitor.alerts] == [1, 2]


def test_old_events_expire_from_the_archive(settings):
    archive = Archive(settings)
    archive.add(log_of(regular(ANN, 100)))
    archive.expire(day(90))
    assert archive.events().rows["time"].tolist() == [day(90), day(95), day(100)]

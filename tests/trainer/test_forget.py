from churn_core.monitor import erasure
from churn_core.monitor.ingest import ingest
from churn_core.monitor.live import LiveModel
from churn_core.times import DAY, format_iso, wall_clock
from tests.harness.events import day, event, log_of, regular, till, write_jsonl
from tests.harness.monitor import Desk
from trainer.archive.archive import Archive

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
    desk, log, forgotten = Desk(settings, None), log_of([event(ANN, 1)]), []

    def overtaken(records, chosen, situation):
        ingest(records, log, situation)
        forgotten.append(forgotten or erasure.forget(desk.store, LiveModel(desk.store, settings), ANN))

    assert desk.transact([ANN], overtaken).conflicts == 1
    assert not desk.records([ANN]).exists


def test_a_dormant_customer_expires_and_their_next_alert_has_a_new_id(settings, model):
    desk = Desk(settings, model)
    desk.set(dormant_after=100 * DAY)
    desk.ingest(first_life := regular(ANN, 100))
    for today in (120, 150, 199):
        desk.tick(today)
    assert desk.records([ANN]).exists
    desk.tick(201)
    desk.ingest(first_life)
    assert desk.store.customers.census(0).customers == desk.store.customers.census(0).at_risk == 0
    desk.ingest(regular(ANN, 300))
    desk.tick(320)
    assert [alert.data.sequence for alert in desk.alerts] == [1, 2]


def test_old_events_expire_from_the_archive(settings):
    archive = Archive(settings)
    archive.add_events(log_of(regular(ANN, 100)))
    archive.expire(day(90))
    assert archive.events().rows["time"].tolist() == [day(90), day(95), day(100)]

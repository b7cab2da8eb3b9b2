import asyncio

import pytest
from confluent_kafka.admin import NewTopic

from churn_core.progress import unwatched
from churn_core.times import DAY, format_iso
from churn_io import kafka
from churn_io.clock import wall_clock
from churn_io.customers.erasure import tombstones_in
from churnwatch.demo.processes import free_port
from churnwatch.forgetting import forget_everywhere
from stream_app.delivery.database import FILE, open_database
from stream_app.delivery.queue import Arrival, Queue
from tests.harness.delivery import Receiver, delivering, produce_alerts
from tests.harness.events import START, an_alert, log_of, regular
from tests.harness.installation import wait_for
from tests.harness.monitor import Monitor
from trainer.history.archive import Archive
from trainer.history.archiver import archive_now
from trainer.history.rebuilding import rebuild
from trainer.service import Trainer

ANN = "ann@example.com"


@pytest.fixture
def site(site):
    site.broker.admin.create_topics([NewTopic(site.settings.alerts_topic, 1, 1)])[site.settings.alerts_topic].result()
    site.store.control.create()
    return site


def forget(settings, customer, **changes):
    said = []
    forget_everywhere(settings.model_copy(update=changes), customer, said.append)
    return "\n".join(said)


def files_that_name(customer, folder):
    return sorted(path.name for path in folder.iterdir() if customer.encode() in path.read_bytes())


def test_a_deliver_on_another_machine_drops_waiting_and_unread_alerts_but_not_those_after_a_return(site):
    elsewhere, receiver = site.folder / "elsewhere", Receiver()
    produce_alerts(site, [an_alert(ANN), an_alert("stays")])
    with delivering(site, receiver, data_dir=elsewhere):
        assert f"{FILE}-wal" in files_that_name(ANN, elsewhere)
        forget(site.settings, ANN)
        wait_for(lambda: not files_that_name(ANN, elsewhere), "the files to be clean", 10)
    produce_alerts(site, [an_alert("unread")])
    forget(site.settings, "unread")
    produce_alerts(site, [later := an_alert(ANN, 3, on_day=(wall_clock() - START) / DAY + 30)])
    with receiver, delivering(site, receiver, data_dir=elsewhere):
        wait_for(lambda: len(receiver.taken()) >= 2, "the others", 10)
    assert {payload["id"] for payload in receiver.taken()} == {an_alert("stays").id, later.id}


def test_with_kafka_out_of_reach_the_local_queue_is_erased_and_the_trainer_tells_the_others(site):
    settings = site.settings
    with open_database(settings.data_dir) as database:
        Queue(database, "webhook", budget=None).add([Arrival(an_alert(ANN)), Arrival(an_alert("stays"))], 0)
        assert "A running trainer does so" in forget(settings, ANN, kafka_brokers=f"127.0.0.1:{free_port()}")
        assert (files_that_name(ANN, settings.data_dir), files_that_name("stays", settings.data_dir)) == ([], [FILE])

    async def train():
        async with kafka.Topics.open(settings) as topics:
            await Trainer(settings, site.store, topics).once()

    asyncio.run(train())
    assert [message.key().decode() for message in site.messages(settings.erasures_topic)] == [
        *tombstones_in(site.store)
    ]


def test_a_damaged_queue_is_named_and_the_rest_is_erased(site):
    (archive := Archive(site.settings)).add_events(log_of(regular(ANN, 100)))
    (site.settings.data_dir / FILE).write_bytes(b"not a database" * 100)
    assert f"{site.settings.data_dir / FILE} is damaged" in forget(site.settings, ANN)
    assert (len(archive.events()), len(tombstones_in(site.store))) == (0, 1)


@pytest.mark.parametrize("beside_the_archive", [True, False])
def test_a_tombstone_wins_over_an_older_snapshot_and_later_events_stay(site, model_dir, model, beside_the_archive):
    settings, redis, monitor = site.settings, site.store.redis.client, Monitor(site.settings, None)
    site.create_topics()
    site.send(history := [*regular(ANN, 100), *regular("returns", 100, every=1, orders=80), *regular("stays", 100)])
    monitor.ingest(history)
    archive_now(Archive(settings), settings)
    site.publish(model_dir)
    snapshot = {key: redis.dump(key) for key in redis.keys(f"{settings.group}:*")}
    for customer in (ANN, "returns"):
        forget(settings, customer, data_dir=settings.data_dir if beside_the_archive else site.folder / "laptop")

    redis.delete(*redis.keys(f"{settings.group}:*"))
    for key, value in snapshot.items():
        redis.restore(key, 0, value)
    monitor = Monitor(settings, model)
    monitor.set(epoch=site.store.control.read().generation)
    # This one is in Redis alone, so only the erasure itself can keep it.
    monitor.ingest([{"customer_id": "returns", "timestamp": format_iso(wall_clock() + 1), "type": "order"}])
    assert monitor.window_lengths(ANN, "returns") == [12, 81]
    rebuild(settings, unwatched)
    assert monitor.window_lengths(ANN, "returns", "stays") == [0, 1, 12]
    monitor.ingest(history)
    assert monitor.window_lengths(ANN, "returns", "stays") == [0, 1, 12]
    assert len(tombstones_in(site.store)) == 2

"""Backups that are damaged, restores that are interrupted, and what a restored shop sends."""

import asyncio
import random
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest

from churn_core.alerts.alert import decode_alert
from churn_core.errors import Answer, UserError
from churn_core.times import format_date
from churn_io import kafka
from churn_io.clock import wall_clock
from churn_io.settings import Settings
from churn_io.store.keys import digest_of
from churn_io.tombstones import Tombstone
from churnwatch.cli.one_machine import after_any_restore
from churnwatch.console.setup.state import Remembered
from churnwatch.operations.backup import restore_backup, write_backup
from churnwatch.up.processes import free_port
from stream_app.delivery.database import Erasures, open_database
from stream_app.delivery.queue import Arrival, Queue
from tests.harness.delivery import Receiver, delivering
from tests.harness.events import day, event, log_of, regular, till, when, write_jsonl
from tests.harness.installation import Installation, time_of, wait_for
from tests.harness.redis_server import private_redis
from trainer.history.archive import Archive
from trainer.service import Trainer

RELEASED = Path(__file__).parents[2] / "formats" / "0.3.0" / "backup.tar.gz"


@pytest.fixture
def backup(settings, tmp_path):
    Archive(settings).add(log_of([*regular("ann", 90), *regular("bob", 90), *regular("cy", 90)]))
    with patch("churnwatch.operations.backup.archive_now"):
        write_backup(settings, file := tmp_path / "shop.backup")
    return file


def assert_refused(content, bits, settings, folder):
    for bit in bits:
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        (file := folder / "damaged").write_bytes(damaged)
        with pytest.raises(UserError, match="not a whole backup"):
            restore_backup(settings.model_copy(update={"data_dir": folder / "new"}), file)
        assert list((folder / "new").iterdir()) == []


def test_a_backup_with_one_flipped_bit_is_refused_even_in_its_header_or_at_its_end(backup, settings, tmp_path):
    size = 8 * len(content := backup.read_bytes())
    bits = [*range(80), *range(80, 640, 16), *range(size - 80, size), *random.Random(0).sample(range(size), 100)]
    assert_refused(content, bits, settings, tmp_path)
    assert "Restored" in restore_backup(settings.model_copy(update={"data_dir": tmp_path / "new"}), backup)


def test_a_restored_shop_reads_its_database_by_the_answers_that_were_given_in_the_console(backup, settings, tmp_path):
    Remembered({"header:1": [Answer("It is the amount", "column", "amount=Net")]}).save(settings.data_dir)
    with patch("churnwatch.operations.backup.archive_now"):
        write_backup(settings, backup)
    restore_backup(restored := settings.model_copy(update={"data_dir": tmp_path / "new"}), backup)
    assert Remembered.added_to(restored).files == {"header:1": {"column": ["amount=Net"]}}


def test_an_earlier_releases_backup_with_a_flipped_bit_in_its_content_is_refused(tmp_path):
    content = RELEASED.read_bytes()
    assert_refused(content, random.Random(0).sample(range(400, 8 * len(content) - 80), 100), Settings(), tmp_path)


@pytest.mark.parametrize("step", ["tarfile.TarFile.extractall", "os.sync", "pathlib.Path.rename", "shutil.rmtree"])
@pytest.mark.parametrize("again", [after_any_restore, lambda settings: restore_backup(settings, RELEASED)])
def test_an_interrupted_restore_is_finished_by_the_next_start_or_restore_with_no_stray_copy(tmp_path, step, again):
    settings, whole = (Settings(data_dir=tmp_path / name) for name in ("new", "whole"))
    restore_backup(whole, RELEASED)
    with patch(step, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        restore_backup(settings, RELEASED)
    again(settings)
    files = [{path.relative_to(each.data_dir) for path in each.data_dir.rglob("*")} for each in (settings, whole)]
    assert files[0] == files[1]


def test_a_restore_erases_whoever_the_old_archive_or_queue_forgot_since_but_heeds_no_other_shop(backup, settings):
    def forgotten(customer):
        return {digest_of(settings.group, customer.encode()): Tombstone(0, wall_clock(), 0)}

    Archive(settings).erase(forgotten("ann"))
    with open_database(settings.data_dir) as database:
        Erasures(database, settings.group).add(forgotten("bob"), 0)
    settings.data_dir.rename(settings.data_dir.with_name("broken"))
    other_shop = Archive(settings.model_copy(update={"data_dir": settings.data_dir.with_name("other")}))
    other_shop.erase(forgotten("cy"))
    restore_backup(settings, backup)
    assert Archive(settings).events().customers == ["cy"]


def test_a_restore_holds_alerts_then_sends_those_that_waited_and_are_open_and_uses_no_id_again(
    site, broker, inactivity_dir, tmp_path
):
    def in_bytes(installation):
        return [message.value() for message in installation.messages(installation.settings.alerts_topic)]

    early = ["sent", "waits", "unread", "returns", "erased"]
    history = [order for name in early for order in regular(name, 99)] + regular("late", 99) + till(90, 100)
    site.publish(inactivity_dir)
    site.run("import", write_jsonl(tmp_path / "history.jsonl", history))
    worker = site.worker(threshold=0.5)
    wait_for(lambda: site.store.control.read().time.caught_up, "monitoring to begin")
    site.send(sorted([*regular("late", 129, orders=6), *till(100, 130)], key=when))
    site.settle()
    raised = {alert.subject: alert for alert in map(decode_alert, in_bytes(site))}
    assert sorted(raised) == sorted(early)
    with open_database(site.settings.data_dir) as database:
        queue = Queue(database, "webhook", budget=None)
        queue.add([Arrival(raised["sent"])], wall_clock())
        queue.sent(queue.due(wall_clock(), 1), wall_clock())
        queue.add([Arrival(raised[name]) for name in ("waits", "returns", "erased")], wall_clock())
    site.run("backup", backup := tmp_path / "shop.backup")

    # These alerts go out after the backup, and are lost with the machine.
    site.send([event("sent", 130.1), *till(130.25, 160)])
    site.settle()
    lost = {alert["subject"]: alert for alert in site.alerts() if time_of(alert) > day(130.05)}
    assert lost.keys() == {"sent", "late"}
    used = {alert["id"] for alert in site.alerts()}
    worker.stop()
    shutil.rmtree(site.settings.data_dir)

    (folder := tmp_path / "new").mkdir()
    with (
        private_redis(folder, port := free_port()),
        Installation(broker, f"redis://127.0.0.1:{port}", folder, group=site.settings.group) as new,
        Receiver() as receiver,
    ):

        async def check_books():
            async with kafka.Topics.open(new.settings) as topics:
                (trainer := Trainer(new.settings, new.store, topics))._caught_up.set()
                await trainer._check_books()

        new.run("restore", backup)
        new.run("rebuild")
        assert f"restored from a backup of {format_date(wall_clock())}" in new.status().held
        new.worker()
        new.run("forget", "erased", "--yes")
        new.send([*till(130.25, 155), event("returns", 155), *till(155, 160)])
        wait_for(lambda: new.clock() > day(160), "the clock")
        asyncio.run(check_books())
        (clear,) = wait_for(new.alerts, "the clear")
        assert (clear["subject"], clear["data"]["alert_id"]) == ("returns", raised["returns"].id)

        assert "Lifted the hold (restore)" in new.run("resume").stdout
        new.settle()
        asyncio.run(check_books())
        new.settle()
        with delivering(new, receiver):
            wait_for(lambda: len(receiver.taken()) >= 4, receiver.subjects)
        taken = {alert["subject"]: alert for alert in receiver.taken()}
        assert receiver.subjects() == ["late", "returns", "unread", "waits"]
        assert [taken[name]["id"] for name in ("waits", "unread")] == [raised["waits"].id, raised["unread"].id]
        assert taken["late"]["id"] not in used
        assert taken["late"]["data"]["sequence"] > lost["late"]["data"]["sequence"]

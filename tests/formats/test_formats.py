"""What a release stored must open whole in every later one.

Each folder here was written by `python -m tests.formats.record FOLDER`, and is never written again.
"""

import contextlib
import dataclasses
import itertools
import json
import shutil
import zlib
from pathlib import Path

import msgspec
import numpy as np
import pytest
import redis
from msgspec.structs import replace

from churn_core.alerts.alert import decode_alert
from churn_core.events.facts import facts_of
from churn_core.events.ids import holdout_fractions
from churn_core.events.notes import Note
from churn_core.events.rows import ORDER
from churn_core.events.window import Windows
from churn_core.model.bundle import Bundle
from churn_core.model.scoring import Snapshot
from churn_core.monitor.customers import Context
from churn_core.people import People
from churn_io.bundles import read_bundle
from churn_io.customers.erasure import tombstones_in
from churn_io.customers.transaction import CustomerUpdater, read
from churn_io.opening import open_store
from churn_io.settings import Settings, load_settings, secret_text
from churn_io.store.keys import SHARDS
from churn_io.store.registry import Decision
from churn_io.table.filters import Filters
from churnwatch.console.setup.state import Finding, Job, Journey
from churnwatch.offline.score_table import stored_scores
from churnwatch.operations.backup import restore_backup
from churnwatch.up.processes import free_port
from stream_app.delivery.database import open_database
from stream_app.delivery.queue import Queue
from stream_app.pull.cursor import PullFolder
from tests.harness.events import day, event, log_of, regular
from tests.harness.lists import at_risk_index, listed_ids, rows_by_id
from tests.harness.monitor import Monitor
from tests.harness.redis_server import private_redis
from trainer.history.archive import Archive
from trainer.history.audit import Audit
from trainer.history.checkpoint import Checkpoints
from trainer.history.recomputing import recompute, split_waiting_customers
from trainer.imports.importing import import_history

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/expected.json"))
only_format_1 = pytest.mark.parametrize("release", RELEASES[:1], ids=lambda path: path.name, indirect=True)


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    with private_redis(tmp_path, port := free_port()):
        settings = Settings(redis_url=f"redis://127.0.0.1:{port}", data_dir=tmp_path / "data")
        yield settings, json.loads((tmp_path / "expected.json").read_text())


def stored_notes(store):
    return sorted(People(dict(store.details.items()), dict(store.work.items())).notes())


def test_every_release_is_here():
    assert [path.name for path in RELEASES] == ["0.1.0", "0.2.0", "0.2.0-with-aliases", "0.3.0"]


def test_the_audit_finds_nothing_missing_after_an_upgrade(release):
    settings, _ = release
    store = open_store(settings)
    store.offsets.set_max(0, Archive(settings).offsets())
    # The trainer does this first, and the audit waits for it.
    split_waiting_customers(CustomerUpdater(store, settings), Archive(settings))
    commits = store.customers.commits()
    assert Audit(CustomerUpdater(store, settings), Archive(settings), settings).run() == 0
    assert store.customers.commits() == commits


def test_redis_state_gives_the_same_risks_and_takes_new_events(release):
    settings, expected = release
    store = open_store(settings)
    scores = stored_scores(CustomerUpdater(store, settings), None, at_risk=False)
    assert {score.customer_id: score.risk for score in scores} == pytest.approx(expected["risks"], abs=1e-4)
    assert at_risk_index(store) == sorted(expected["at_risk"])

    monitor = Monitor(settings, None)
    monitor.context = CustomerUpdater(store, settings).context()
    monitor.ingest([event(expected["alerted"], 120), event("forgotten", 50)])
    assert [(alert.subject, alert.data.alert_id) for alert in monitor.alerts] == [
        (expected["alerted"], expected["alert_id"])
    ]
    assert monitor.exists("forgotten") == [False]


def test_the_archive_the_bundle_and_the_delivery_queue_open(release):
    settings, expected = release
    control, archive = Checkpoints(settings.data_dir).read().control, Archive(settings)
    archive.check(thorough=True)
    log, model = archive.events(), read_bundle(settings.data_dir / "models" / control.model.live).load()
    snapshot = Snapshot.at(model, log, control.time.clock)
    risks = dict(zip(log.customers, snapshot.risk(control.time.clock), strict=True))
    # Accounts that one shared address had joined are apart now, which has a test of its own.
    for account in {note.customer for note in archive.notes() if note.name == "till@example.com"}:
        del risks[account]
        expected["risks"].pop(account, None)
    # The release gave no risk for those in the hold-out, or for those who have never ordered.
    for customer in [*expected.get("held_out", []), "visitor"]:
        risks.pop(customer, None)
    assert risks == pytest.approx(expected["risks"], abs=1e-4)
    assert expected["alert_id"] in [alert.id for alert in archive.alerts()]
    assert (archive.offsets(), len(archive.tombstones().entries)) == ({("orders", 0): 7}, 1)
    with open_database(settings.data_dir) as database:
        assert expected["alert_id"] in [item.id for item in Queue(database, "webhook", budget=None).due(0, 100)]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name, indirect=True)
def test_a_migration_that_is_cut_off_at_any_step_ends_as_one_that_was_not(release, monkeypatch):
    settings, expected = release
    connection, countdown = redis.connection.AbstractConnection, [0]
    send = connection.send_packed_command

    def send_until_cut_off(*arguments, **options):
        countdown[0] -= 1
        if countdown[0] == 0:
            raise redis.ConnectionError
        return send(*arguments, **options)

    monkeypatch.setattr(connection, "send_packed_command", send_until_cut_off)
    # Each life gets a little further than the last.
    for life in itertools.count(1):
        countdown[0] = life
        with contextlib.suppress(redis.ConnectionError):
            store = open_store(settings)
            break
    countdown[0] = 0
    assert life > 50
    scores = stored_scores(CustomerUpdater(store, settings), None, at_risk=False)
    assert {score.customer_id: score.risk for score in scores} == pytest.approx(expected["risks"], abs=1e-4)
    waiting = store.outbox.exchange({shard: [] for shard in range(SHARDS)}).values()
    bodies = [
        body for entries in waiting for entry in entries for route, _, body in entry.messages if route == "alerts"
    ]
    assert expected["alert_id"] in [decode_alert(body).id for body in bodies]
    assert len(tombstones_in(store)) == 1
    stored, from_windows = read(
        store, list(expected["risks"]), Context(), lambda c: (c.facts, facts_of(c.windows(np.arange(len(c)))))
    )
    assert stored["first_paid_at"].all()
    assert stored.tobytes() == from_windows.tobytes()
    # A worker of version 0.1 commits only to a shard that has a `format` field.
    assert not [meta for meta in store.customers.audit()[0].values() if b"format" in meta]
    kinds = {key.rpartition(b":")[2] for key in store.redis.client.scan_iter()}
    assert not kinds & {
        b"customers",
        b"tombstones",
        b"outbox",
        b"at_risk",
        b"heads",
        b"erased",
        b"heads-3",
        b"erased-3",
        b"notes",
        b"slipping",
        b"lapsed",
    }
    if "notes" in expected:
        assert stored_notes(store) == sorted(Note(*note) for notes in expected["notes"].values() for note in notes)


@pytest.mark.parametrize("release", RELEASES[1:2], ids=lambda path: path.name, indirect=True)
def test_work_that_was_stored_before_actions_had_an_author_can_be_added_to(release):
    client = redis.from_url(release[0].redis_url.get_secret_value())
    client.hset("churnwatch:{control}:notes", "c0", msgspec.msgpack.encode([("c0", "contacted", "calls", 1, "Rang.")]))
    monitor = Monitor(release[0], None)
    monitor.context = monitor.live.context()
    monitor.ingest([event("c0", 118, "churnwatch.reopened", by="Kim")])
    actions = monitor.store.work.read(["c0"])["c0"]
    assert [(each.kind, each.text, each.by) for each in actions] == [
        ("contacted", "Rang.", ""),
        ("reopened", "", "Kim"),
    ]


def test_nobody_is_alerted_or_cleared_by_the_upgrade_and_the_policy_stands(release):
    settings, expected = release
    monitor = Monitor(settings, None)
    monitor.store.control.adopt_settings(None, None)
    monitor.context = CustomerUpdater(monitor.store, settings).context(capacity=100)
    # The migration from format 1 makes everyone due for a check. That from format 2 keeps the timers.
    assert monitor.tick(119) == (len(expected["risks"]) if monitor.context.model.card.format == 1 else 0)
    monitor.check(list(expected["risks"]))
    assert (monitor.alerts, monitor.context.policy.threshold) == ([], 0.5)
    assert at_risk_index(monitor.store) == sorted(expected["at_risk"])


@only_format_1
def test_a_stored_id_in_another_spelling_moves_to_the_usual_one_and_its_alert_is_cleared(release):
    settings, expected = release
    client, old, new = redis.from_url(settings.redis_url.get_secret_value()), expected["alerted"], "Ann@Example.com"
    source, target = (f"churnwatch:{{{zlib.crc32(each.encode()) % SHARDS}}}" for each in (old, new))
    client.hset(f"{target}:customers", new, client.hget(f"{source}:customers", old))
    store = open_store(settings)
    risks = {row.customer_id: row.risk for row in stored_scores(CustomerUpdater(store, settings), None, at_risk=False)}
    assert risks == pytest.approx(expected["risks"] | {new.lower(): expected["risks"][old]}, abs=1e-4)
    waiting = store.outbox.exchange({shard: [] for shard in range(SHARDS)}).values()
    (clear,) = (
        decode_alert(body)
        for entries in waiting
        for entry in entries
        for route, key, body in entry.messages
        if (route, key) == ("alerts", new.encode())
    )
    assert (clear.data.trigger, clear.data.merged_into) == ("merged", new.lower())


@only_format_1
def test_orders_that_a_release_knew_by_their_content_count_once_when_an_export_gives_them_ids(release):
    settings, expected = release
    before = Archive(settings).events()
    orders = Windows.unbounded(before.where(before.rows["kind"] == ORDER))
    export = [
        {"customer_id": before.customers[owner], "timestamp": at, "amount": amount, "event_id": f"row {number}"}
        for number, (owner, (at, amount)) in enumerate(
            zip(orders.indices, orders.rows[["time", "amount"]].tolist(), strict=True)
        )
    ]
    import_history(log_of([*export, export[0] | {"event_id": "its twin"}]), settings, lambda *_: None, print)
    after = Archive(settings).events()
    assert len(Windows.unbounded(after).rows) == len(Windows.unbounded(before).rows) + 1
    rows = stored_scores(CustomerUpdater(open_store(settings), settings), None, at_risk=False)
    assert (len(rows), sum(row.orders for row in rows)) == (len(expected["risks"]), len(export) + 1)


@pytest.mark.parametrize("release", RELEASES[1:2], ids=lambda path: path.name, indirect=True)
def test_the_first_model_whose_thresholds_follow_value_is_a_change_of_policy_and_alerts_nobody(release):
    settings, expected = release
    monitor = Monitor(settings, None)
    store, live = monitor.store, CustomerUpdater(monitor.store, settings)
    monitor.context = live.context(capacity=100)
    # Some of these have been silent for long enough to pass a risk of 0.2, but not yet 0.5.
    names = [f"big{days}" for days in range(6, 16)]
    monitor.ingest([each | {"amount": 900} for days in range(6, 16) for each in regular(f"big{days}", 119 - days)])
    monitor.tick(119.1)
    before, monitor.alerts = set(at_risk_index(store)), []

    old = store.registry.bundle(store.control.read().model.live)
    store.registry.add(Bundle(replace(old.card, version=f"new-{old.card.version}", leaver_value=100), old.weights))
    store.registry.go_live(Decision(f"new-{old.card.version}", "published", "by hand."))
    monitor.context = dataclasses.replace(live.context(capacity=100), clock=day(119.1))
    monitor.check([*expected["risks"], *names])
    marked = set(at_risk_index(store)) - before
    assert marked
    monitor.tick(127)
    assert not marked & {alert.subject for alert in monitor.alerts}


with_aliases = pytest.mark.parametrize("release", RELEASES[2:3], ids=lambda path: path.name, indirect=True)


@with_aliases
def test_accounts_that_one_shared_address_joined_are_split_and_a_waiting_refund_still_finds_its_order(release):
    settings, expected = release
    monitor = Monitor(settings, None)
    split_waiting_customers(monitor.live, Archive(settings))
    accounts = [f"c{n}" for n in range(2, 9)]
    assert (sum(each in expected["risks"] for each in accounts), monitor.exists(*accounts)) == (1, [True] * 7)
    monitor.context = monitor.live.context()
    monitor.ingest([event("new", 59, event_id="late")])
    monitor.intake.apply_waiting_refunds(monitor.context)
    assert monitor.look(["new"], lambda found: found.facts["net_spend"]).tolist() == [15]


@with_aliases
def test_someone_who_was_merged_before_the_upgrade_keeps_their_side_in_redis_and_in_the_archive(release):
    settings, _ = release
    monitor = Monitor(settings, None)
    monitor.context = CustomerUpdater(monitor.store, settings).context()
    monitor.ingest(earlier_order := [event("old-id", -50)])
    Archive(settings).add(log_of(earlier_order))
    (own,) = holdout_fractions(["c1"])
    assert monitor.look(["c1"], lambda found: found.status["holdout_fraction"]).tolist() == [own]
    assert Archive(settings).events().assignments["c1"].fraction == own


@with_aliases
def test_a_merge_that_was_archived_only_after_the_upgrade_keeps_its_side_too(release):
    settings, _ = release
    archive = Archive(settings)
    notes = archive.notes()
    archive.note_files.remove(lambda table: table["kind"].is_valid())
    archive.add(dataclasses.replace(log_of([event("old-id", -50)]), notes=notes))
    (own,) = holdout_fractions(["c1"])
    assert archive.events().assignments["c1"].fraction != own
    monitor = Monitor(settings, None)
    recompute(monitor.live, archive, ["c1"])
    assert monitor.look(["c1"], lambda found: found.status["holdout_fraction"]).tolist() == [own]
    assert archive.events().assignments["c1"].fraction == own


with_people = pytest.mark.parametrize("release", RELEASES[3:], ids=lambda path: path.name, indirect=True)


@with_people
def test_the_lists_the_details_and_the_teams_work_are_as_the_release_showed_them(release):
    settings, expected = release
    store = open_store(settings)
    context = CustomerUpdater(store, settings).context()
    lists = {stage: listed_ids(store, context, Filters(stage)) for stage in expected["lists"]}
    assert lists == expected["lists"]
    rows = msgspec.to_builtins(list(map(rows_by_id(store, context).get, expected["rows"])))
    for row, (customer, shown) in zip(rows, expected["rows"].items(), strict=True):
        numbers = {name: pytest.approx(value, rel=1e-3) for name, value in shown.items() if isinstance(value, float)}
        # A reason is not stored, and its sentences about spend and first orders are worded differently now.
        reason = shown.pop("reason")
        if row["usual_gap_days"]:
            assert row["reason"].partition(" Used to spend")[0] == reason.partition(" Used to spend")[0], customer
        # That release had no losses, and so no reason for one.
        if shown["last_action"]:
            shown["last_action"]["reason"] = None
        assert {name: row[name] for name in shown} == shown | numbers, customer
    days = {date: figures | {"moves": {}, "held_out": None} for date, figures in expected["days"].items()}
    assert json.loads(msgspec.json.encode(store.figures.days())) == days
    assert store.costs.read() == expected["costs"]


@with_people
def test_the_small_files_of_up_keep_their_settings_keys_and_places(release):
    data_dir = release[0].data_dir
    settings = load_settings(data_dir=data_dir)
    assert (str(settings.timezone), settings.holdout_share) == ("Europe/Oslo", 0.2)
    assert (secret_text(settings.console_token), secret_text(settings.kafka_password)) == (
        "synthetic-token",
        "synthetic",
    )
    cursor = PullFolder(data_dir).read("shop.example.com")
    # That release read some records wrongly, so the shop's history is fetched again, and raises nobody.
    assert (cursor.stage, cursor.is_repeat) == ("history", True)
    assert (Journey.read(data_dir).stage, Job.read(data_dir).kind) == ("finished", "import")
    assert Finding.read(data_dir).imports == [each.id for each in Archive(settings).imports.listed()] == [1, 2]


@with_people
def test_a_backup_restores_the_archive_the_model_and_the_recorded_figures(release, tmp_path):
    settings, expected = release
    restored = settings.model_copy(update={"data_dir": tmp_path / "restored"})
    restore_backup(restored, tmp_path / "backup.tar.gz")
    archive, checkpoint = Archive(restored), Checkpoints(restored.data_dir).read()
    archive.check(thorough=True)
    log, model = archive.events(), read_bundle(restored.data_dir / "models" / checkpoint.control.model.live).load()
    risks = dict(zip(log.customers, Snapshot.at(model, log, day(119)).risk(day(119)), strict=True))
    assert {customer: risks[customer] for customer in expected["risks"]} == pytest.approx(expected["risks"], abs=1e-4)
    assert sorted(archive.notes()) == sorted(Archive(settings).notes())
    assert {"alias", "detail", "contacted", "snoozed", "assigned", "undone"} <= {note.kind for note in archive.notes()}
    assert [each.kind for each in archive.imports.listed()] == ["events", "details"]
    assert (checkpoint.costs, list(checkpoint.days)) == (expected["costs"], list(expected["days"]))
    assert str(load_settings(data_dir=restored.data_dir).timezone) == "Europe/Oslo"


@pytest.mark.parametrize("folder", [path / "subscribers" for path in RELEASES[3:]], ids=lambda path: path.parent.name)
def test_a_model_of_cancellations_gives_subscribers_the_same_risks(folder):
    log = log_of(map(json.loads, (folder / "events.jsonl").read_text().splitlines()))
    snapshot = Snapshot.at(read_bundle(folder / "model").load(), log, day(360))
    risks = dict(itertools.compress(zip(log.customers, snapshot.risk(day(360)), strict=True), snapshot.scored))
    assert risks == pytest.approx(json.loads((folder / "risks.json").read_text()), abs=1e-4)

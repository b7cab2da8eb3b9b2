"""The trainer's audit, on a real Redis that silently lacks what the archive has."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
import pytest

from churn_core.alerts.alert import source_of
from churn_core.progress import unwatched
from churn_core.times import DAY, HOUR
from churn_io.clock import wall_clock
from churn_io.customers.erasure import forget
from churn_io.store.registry import Decision
from churnwatch.health.problems import find_problems
from tests.harness.events import alias, an_alert, day, event, log_of, regular, till
from tests.harness.monitor import Monitor, lose, put_control
from trainer import books, publishing
from trainer.books import Books
from trainer.history.archive import Archive
from trainer.history.checkpoint import Checkpoints
from trainer.history.coverage import ArchivedOffsets
from trainer.imports.importing import import_history

HISTORY = [*regular("ann", 83), *regular("bob", 99), *regular("cy", 98), *till(95, 100)]


@pytest.fixture
def shop(settings, model, model_dir, monkeypatch):
    monitor = Monitor(settings, model, since=100)
    publishing.publish(model_dir, settings)
    import_history(log_of(HISTORY), settings, unwatched, print)
    monitor.context = monitor.live.context()
    monitor.archive = Archive(settings)
    monitor.on_topics = []
    monkeypatch.setattr(books, "archive_now", lambda archive, _: archive.add(log_of(monitor.on_topics)))
    monitor.books = Books(settings, monitor.store, monitor.archive, Checkpoints(settings.data_dir))
    return monitor


def orders(shop, *ids):
    return shop.look(list(ids), lambda found: found.facts["orders"]).tolist()


def problems(shop):
    shop.store.services.report("trainer", shop.books.problems())
    return {each.name: str(each) for each in find_problems(shop.store, shop.store.control.read())}


def test_missing_customers_orders_and_details_are_loaded_under_a_hold_and_nobody_is_raised(shop):
    risks = shop.risks(["ann", "cy"], 100)
    lose(shop.store, "ann", "cy")
    shop.archive.add(log_of([event("bob", 99.5), event("bob", 99.5, "details", details={"name": "Bob"})]))
    holds, apply = [], type(shop.intake).apply
    with patch.object(type(shop.intake), "apply", autospec=True) as loading:
        loading.side_effect = lambda *a, **k: holds.append(shop.store.control.read().hold) or apply(*a, **k)
        shop.books.check_if_due()
    assert (holds[0], shop.store.control.read().hold) == ("short", None)
    assert orders(shop, "ann", "bob", "cy") == [12, 13, 12]
    assert shop.risks(["ann", "cy"], 100) == pytest.approx(risks, abs=1e-4)
    assert shop.store.details.read(["bob"])
    assert shop.look(["ann"], lambda found: found.status[["at_risk", "sequence"]].tolist()).tolist() == [[1, 0]]


def test_a_lost_customers_order_that_was_not_yet_archived_is_loaded_before_the_hold_ends(shop):
    shop.on_topics.append(order := event("ann", 99.9))
    shop.ingest([order])
    lose(shop.store, "ann")
    shop.books.check_if_due()
    assert (orders(shop, "ann"), shop.store.control.read().hold) == ([13], None)


def test_a_customer_who_is_loaded_again_keeps_their_open_alert(shop, settings):
    shop.archive.add_alerts([msgspec.structs.replace(an_alert("ann", 3), source=source_of(settings.group))])
    lose(shop.store, "ann")
    shop.books.check_if_due()
    assert shop.look(["ann"], lambda found: found.status[["unsent", "raise_sequence"]].tolist()).tolist() == [[0, 3]]


def test_the_erased_the_dormant_visitors_and_merges_that_are_not_yet_archived_are_not_missing(shop):
    forget(shop.live, "cy")
    shop.archive.add(log_of([event("visitor", 1, "page_view")]))
    shop.ingest([alias("bob", "robert", 100)])
    shop.context = replace(shop.context, dormant_after=10 * DAY, clock=day(101))
    shop.ingest([event("ann", 84, "page_view")])
    assert shop.exists("ann", "bob", "cy", "visitor") == [False] * 4
    commits = shop.store.customers.commits()
    shop.books.check_if_due()
    assert shop.store.customers.commits() == commits
    assert "books" not in problems(shop)


def test_events_that_workers_have_yet_to_read_are_left_to_them(shop, settings):
    shop.archive.add(log_of([event("bob", 99.5)]))
    ArchivedOffsets(offsets := {(settings.orders_topic, 0): 1}).save(shop.archive.offsets_file)
    shop.books.check_if_due()
    assert orders(shop, "bob") == [12]
    shop.store.offsets.set_max(0, offsets)
    shop.books.check_if_due()
    assert orders(shop, "bob") == [13]


def test_the_audit_runs_again_after_a_recovery_or_a_day_and_not_before(shop, monkeypatch):
    for hours, recovered, is_mended in [(0, False, True), (23, False, False), (23, True, True), (48, False, True)]:
        if shop.exists("ann")[0]:
            lose(shop.store, "ann")
        if recovered:
            shop.store.control.note_recovery()
        monkeypatch.setattr(books, "time", SimpleNamespace(monotonic=lambda hours=hours: 3600 * hours))
        shop.books.check_if_due()
        assert shop.exists("ann") == [is_mended]


def test_what_cannot_be_loaded_is_a_problem_and_keeps_alerts_held(shop):
    lose(shop.store, "ann")
    with patch("trainer.history.audit.backfill"):
        shop.books.check_if_due()
    assert "events of 1 customers" in problems(shop)["books"]
    assert shop.store.control.read().hold == "short"


def test_a_gap_in_the_archive_is_a_problem_until_the_owner_accepts_it(shop):
    shop.archive.gaps.add(["Offsets 1 to 9 left Kafka unarchived."])
    shop.store.control.hold_while_short(True)
    shop.books.check_if_due()
    assert "Offsets 1 to 9" in problems(shop)["gaps"]
    assert "known to be missing" in problems(shop)["held"]
    (shop.archive.folder / "gaps.txt").unlink()
    shop.books.check_if_due()
    assert not {"gaps", "held"} & problems(shop).keys()


def test_a_failed_refresh_a_stale_archive_and_a_model_that_nothing_refreshes_are_problems(shop):
    put_control(shop.store, clock=day(300), refreshed_at=wall_clock() - HOUR)
    assert not {"refresh", "archive", "model"} & problems(shop).keys()
    shop.store.registry.note(Decision("", "failed", "out of memory"))
    put_control(shop.store, refreshed_at=wall_clock() - 3 * DAY)
    shop.books.archived_at -= 3601
    assert "out of memory" in problems(shop)["refresh"]
    assert {"archive", "model"} <= problems(shop).keys()
    shop.store.control.note_refresh("Refused.", wall_clock() + 1)
    assert not {"refresh", "model"} & problems(shop).keys()


def test_a_policy_and_a_model_that_redis_has_lost_come_back_from_the_checkpoint(shop, settings, inactivity_dir):
    client, keys, checkpoints = shop.store.redis.client, shop.store.keys, Checkpoints(settings.data_dir)
    snapshot = {key: client.dump(key) for key in (keys.control, keys.history, keys.cards, keys.weights)}
    shop.store.control.change_policy({"threshold": 0.77})
    publishing.publish(inactivity_dir, settings)
    checkpoints.update(shop.store)
    live = shop.store.control.read().model.live
    for key, content in snapshot.items():
        client.restore(key, 0, content, replace=True)
    assert shop.store.control.read().model.live != live
    checkpoints.update(shop.store)
    assert (shop.store.registry.live_card().version, shop.store.control.read().policy.threshold) == (live, 0.77)

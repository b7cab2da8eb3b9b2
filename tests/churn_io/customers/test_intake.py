"""One person, one history: in Redis, as in a file."""

import random
import secrets
from unittest.mock import patch

import numpy as np
import pytest

from churn_core.alerts.alert import CLEARED, RAISED
from churn_core.events.identity import MAX_IDS, merged
from churn_core.events.window import Windows
from churn_core.model.scoring import Snapshot
from churn_core.people import details_of
from churn_io.clock import wall_clock
from churn_io.customers import erasure, intake
from churn_io.customers.lookup import look_up
from churn_io.customers.transaction import pages_of_ids
from churn_io.store.keys import SHARDS
from churn_io.store.offsets import Consumed
from tests.harness.events import alias, day, event, log_of, regular
from tests.harness.monitor import Monitor

IDS = ["a", "b", "c", "d", "Eve@Example.com", "eve@example.com", "f@example.com", "Zoe\u0308", "Zo\xeb"]


def stored_ids(monitor):
    return sorted(customer for page in pages_of_ids(monitor.store) for customer in page)


def story(rng):
    events = []
    for number in range(rng.randrange(10, 40)):
        customer, on_day, subscription = rng.choice(IDS), rng.randrange(60), rng.choice("xy")
        events.append(
            rng.choice(
                [
                    event(customer, on_day, event_id=f"o{number % 12}", amount=number + 1),
                    event(customer, on_day, amount=9, subscription_id=subscription, period="1mo"),
                    event(customer, on_day, "cancel", subscription_id=subscription),
                    event(customer, on_day, "refund", order_id=f"o{rng.randrange(12)}"),
                    event(customer, on_day, order_id=f"o{rng.randrange(12)}", status="cancelled"),
                    event(customer, on_day, "complaint"),
                    event(customer, on_day, "details", details={rng.choice(["name", "tier"]): number}),
                    alias(rng.choice(IDS), customer, on_day),
                    event(customer, on_day, "alias", email=rng.choice(IDS[4:7])),
                ]
            )
        )
    return events


@pytest.mark.parametrize("seed", range(25))
def test_the_order_of_arrival_changes_nothing(settings, model, seed):
    rng = random.Random(seed)
    events, people = story(rng), []
    log = merged(log_of(events))
    windows = Windows.of(log)
    snapshot = Snapshot.of(model, windows)
    for attempt in range(2):
        monitor = Monitor(settings.model_copy(update={"group": f"t{secrets.token_hex(4)}"}), model)
        arrivals = rng.sample(events, len(events)) + rng.sample(events, 5 * attempt)
        while arrivals:
            size = rng.choice([1, 1, 3, 20])
            monitor.ingest(arrivals[:size])
            arrivals = arrivals[size:]
        assert stored_ids(monitor) == sorted(log.customers)
        assert monitor.look(log.customers, lambda found: found.facts).tobytes() == snapshot.facts.tobytes()
        scored = snapshot.scored
        assert monitor.risks(log.customers, 61)[scored] == pytest.approx(snapshot.risk(day(61))[scored], abs=1e-4)
        people.append({customer: details_of(customer, notes) for customer, notes in monitor.store.notes.items()})
    assert people[0] == people[1]


@pytest.fixture
def monitor(settings, model):
    """Ann, known by her e-mail address, has been raised."""
    monitor = Monitor(settings, model, since=61)
    monitor.ingest([*regular("ann@example.com", 60), event("ann@example.com", 1, "details", details={"name": "Ann"})])
    monitor.tick(85)
    assert [(alert.type, alert.data.name, alert.data.email) for alert in monitor.alerts] == [
        (RAISED, "Ann", "ann@example.com")
    ]
    return monitor


def test_an_order_under_a_new_id_clears_the_old_one_and_takes_it_off_the_list_and_the_scores(monitor):
    monitor.ingest([event("7", 85), event("7", 85, "alias", email="Ann@example.com")])
    raised, cleared = monitor.alerts
    assert (cleared.type, cleared.subject, cleared.data.trigger) == (CLEARED, "ann@example.com", "merged")
    assert (cleared.data.alert_id, cleared.data.merged_into, cleared.data.sequence) == (raised.id, "7", 2)
    assert (stored_ids(monitor), list(monitor.store.lists.by_spend())) == (["7"], [])
    entries = monitor.store.outbox.exchange({shard: [] for shard in range(SHARDS)}).values()
    scores = {
        key: body for each in entries for entry in each for route, key, body in entry.messages if route == "scores"
    }
    assert scores[b"ann@example.com"] == b""
    found = look_up(monitor.store, monitor.context, "ANN@example.com")
    assert (found.customer_id, found.orders, monitor.store.notes.read(["7"])["7"][0].value) == ("7", 13, "Ann")


def test_an_id_that_comes_into_use_again_carries_on_its_sequence(monitor):
    monitor.ingest([alias("ann@example.com", "7", 85)])
    monitor.ingest([alias("7", "ann@example.com", 86)])
    monitor.tick(87)
    sequences = [alert.data.sequence for alert in monitor.alerts if alert.subject == "ann@example.com"]
    assert (sequences, stored_ids(monitor)) == ([1, 2, 3], ["ann@example.com"])


@pytest.mark.parametrize("step", ["add_notes", "withdraw", "_under_ids_in_use"])
@pytest.mark.parametrize(
    "meanwhile", [event("ann@example.com", 84), alias("7", "ann@example.com", 86), alias("7", "8", 86)]
)
def test_nothing_is_lost_when_another_worker_acts_in_the_middle_of_a_merge(monitor, settings, model, step, meanwhile):
    other, real, events = (
        Monitor(settings, model, since=85),
        getattr(intake, step),
        [event("7", 85), alias("ann@example.com", "7", 85)],
    )

    def interrupted(*arguments):
        with patch.object(intake, step, real):
            other.ingest([meanwhile])
        return real(*arguments)

    with patch.object(intake, step, interrupted):
        monitor.ingest(events)
    expected = merged(log_of([*regular("ann@example.com", 60), *events, meanwhile]))
    assert (stored_ids(monitor), monitor.window_lengths(*expected.customers)) == (expected.customers, [len(expected)])


def test_an_event_for_an_id_that_is_merged_away_while_it_is_applied_follows_it(monitor, settings, model):
    other, real = Monitor(settings, model, since=85), intake._under_ids_in_use

    def interrupted(*arguments):
        with patch.object(intake, "_under_ids_in_use", real):
            other.ingest([alias("bo", "ann@example.com", 85)])
        return real(*arguments)

    with patch.object(intake, "_under_ids_in_use", interrupted):
        monitor.ingest([event("bo", 84)])
    assert (stored_ids(monitor), monitor.window_lengths("ann@example.com")) == (["ann@example.com"], [13])


def test_a_batch_whose_merge_is_cut_short_does_not_count_as_applied(monitor):
    batch, events = Consumed({("orders", 0): (0, 1)}), [alias("ann@example.com", "7", 85)]
    with patch.object(intake, "withdraw", side_effect=ConnectionError), pytest.raises(ConnectionError):
        monitor.ingest(events, batch)
    assert (monitor.store.offsets.read().offsets, stored_ids(monitor)) == ({}, ["7", "ann@example.com"])
    monitor.ingest(events, batch)
    assert (stored_ids(monitor), monitor.window_lengths("7")) == (["7"], [12])


def test_an_alias_past_the_cap_is_refused_and_its_order_counts(settings, model):
    monitor = Monitor(settings, model)
    monitor.ingest(
        [each for n in range(MAX_IDS) for each in (event(n, n), event(n, n, "alias", email="till@example.com"))]
    )
    assert [link.customer for link in monitor.refused] == [str(MAX_IDS - 1)]
    assert monitor.window_lengths(*stored_ids(monitor)) == [MAX_IDS - 1, 1]


def test_forgetting_any_id_takes_all_of_them_and_no_replay_brings_one_back(monitor):
    events = [event("7", 85), alias("ann@example.com", "7", 85), event("7", 85, "contacted", note="Rang.")]
    monitor.ingest(events)
    assert erasure.forget(monitor.live, "Ann@Example.com")
    monitor.ingest(
        [*events, *regular("ANN@example.com", 60), event("Ann@example.com", 1, "details", details={"name": "A"})]
    )
    assert (stored_ids(monitor), len(monitor.store.notes), len(monitor.store.aliases)) == ([], 0, 0)


def test_a_refund_that_names_only_its_order_finds_it_before_or_after_and_forget_empties_the_index(settings, model):
    monitor, later = Monitor(settings, model), wall_clock() + 60_000
    monitor.ingest([event("ann", 1, event_id="o1"), event("bo", 1)])
    monitor.ingest([event(None, 5, "refund", order_id=name) for name in ("o1", "o2", "a guest's")])
    control = monitor.store.control.read()
    monitor.set(epoch=control.model.epoch, orders_indexed_from=control.metadata.orders_indexed_from)
    monitor.check(["ann", "bo"])
    monitor.ingest([event("bo", 2, event_id="o2", amount=7)])
    monitor.ingest([alias("bo", "cy", 3)])
    with patch.object(intake, "wall_clock", return_value=later):
        monitor.intake.apply_waiting_refunds(monitor.context)
    assert monitor.look(["ann", "cy"], lambda found: found.facts["net_spend"]).tolist() == [0, 20]
    assert monitor.store.refunds.count() == 1
    for customer in ("ann", "bo"):
        erasure.forget(monitor.live, customer)
    assert not np.any(monitor.store.redis.run([("HLEN", keys.orders) for keys in monitor.store.keys.shards]))

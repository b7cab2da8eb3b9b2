import json

import pytest

from churn_core.times import DAY
from stream_app.delivery.queue import Arrival, Queue
from tests.harness.events import an_alert


def deliver(queue, now):
    queue.sent(items := queue.due(now, 100), now)
    return [(alert["subject"], alert["data"]["sequence"]) for alert in (json.loads(item.body) for item in items)]


def test_a_budget_goes_to_the_highest_value_first_and_not_to_those_cleared_meanwhile(database):
    queue = Queue(database, "webhook", budget=2)
    queue.add([Arrival(an_alert(name, value=value)) for name, value in zip("abcde", (1, 5, 3, 4, 2), strict=True)], 0)
    assert deliver(queue, 0) == [("b", 1), ("d", 1)]
    queue.add([Arrival(an_alert("b", 2)), Arrival(an_alert("c", 2))], 1)
    assert deliver(queue, 1) == [("b", 2)]
    assert deliver(queue, DAY) == [("e", 1), ("a", 1)]
    assert queue.tidy(DAY) == {"waiting": 0, "sent": 5, "dropped": 2, "parked": 0, "unrouted": 0, "unmatched": 0}


@pytest.mark.parametrize("received", [True, False])
def test_a_clear_during_its_raises_request_is_sent_only_if_the_raise_may_have_arrived(database, received):
    queue = Queue(database, "webhook", budget=None)
    queue.add([Arrival(an_alert("a"))], 0)
    queue.trying(items := queue.due(0, 1))
    queue.add([Arrival(an_alert("a", 2))], 0)
    if not received:
        queue.not_received(items, 0)
    assert deliver(queue, 0) + deliver(queue, 0) == ([("a", 1), ("a", 2)] if received else [])


def test_a_budget_goes_first_to_whoever_has_most_that_can_still_be_kept(database):
    queue = Queue(database, "webhook", budget=1)
    nearly_gone, in_time = an_alert("gone", value=30, on_day=128), an_alert("in time", value=10, on_day=100)
    queue.add([Arrival(nearly_gone), Arrival(in_time)], 0)
    assert deliver(queue, 0) == [("in time", 1)]


def test_under_lapse_a_raise_that_the_budget_holds_past_the_customers_limit_is_dropped(database):
    queue, alert = Queue(database, "webhook", budget=0), an_alert("ann", on_day=107)
    alert.data.churn = "lapse"
    queue.add([Arrival(alert)], 0)
    assert [queue.tidy(days * DAY + 1)["dropped"] for days in (2, 3)] == [0, 1]

from itertools import permutations

import numpy as np
import pytest

from churn_core.events.facts import facts_of, kept_spend
from churn_core.events.identity import merged
from churn_core.events.window import Windows
from churn_core.model.scoring import Snapshot
from churn_core.times import DAY
from tests.harness.events import START, day, event, log_of

PAID = event("ann", 1, event_id="o1", amount=90)
CANCELLED = event("ann", 5, order_id="o1", status="cancelled")


def refund(on_day, customer="ann", **fields):
    return event(customer, on_day, "refund", order_id="o1", **fields)


def counted(window, log):
    rows = window.counted(0)[["time", "name", "amount"]].tolist()
    return [((at - START) // DAY, log.names[name], amount) for at, name, amount in rows]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([PAID, refund(3)], [(1, "order", 90), (3, "refund", 90)]),
        ([PAID, refund(2, amount=20), refund(3)], [(1, "order", 90), (2, "refund", 20), (3, "refund", 70)]),
        ([PAID, CANCELLED, refund(6, amount=90)], [(1, "order", 90), (5, "refund", 90)]),
        ([PAID, CANCELLED, refund(4, amount=90)], [(1, "order", 90), (4, "refund", 90)]),
        ([PAID, event("ann", 1, order_id="o1", status="cancelled")], []),
        ([CANCELLED], []),
        ([CANCELLED, event("ann", 7, order_id="o1", status="paid")], [(7, "order", 20)]),
        ([refund(3)], [(3, "refund", 0)]),
        ([event("ann", 1, event_id="e", order_id="o1"), refund(3)], [(1, "order", 20), (3, "refund", 20)]),
        (
            [event("ann", 1, event_id="o1", status="paid", cancelled_at=START + 4 * DAY)],
            [(1, "order", 20), (4, "refund", 20)],
        ),
        (
            [
                event("ann", n, event_id=f"e{n}", order_id="o1", status=s)
                for n, s in enumerate(["failed", "paid", "shipped"])
            ],
            [(0, "payment_failed", 0), (1, "order", 20)],
        ),
        ([event("ann", 0, "checkout_started", event_id="o1"), PAID], [(0, "checkout_started", 0), (1, "order", 90)]),
    ],
)
def test_what_counts_is_the_same_in_any_order_of_arrival(events, expected):
    whole = log_of(events)
    for order in permutations(events):
        window = Windows.empty(1)
        for each in [*order, *order]:
            rows = log_of([each]).rows
            window, _ = window.merge(Windows.sorting(np.zeros(len(rows), np.int64), rows, 1))
        assert counted(window, whole) == expected


def test_a_refund_with_no_customer_is_that_of_its_order_or_else_left_out():
    log = merged(log_of([refund(3, None), PAID, event(None, 4, "refund", order_id="other", amount=5)]))
    assert (log.customers, counted(Windows.of(log), log)) == (["ann"], [(1, "order", 90), (3, "refund", 90)])


@pytest.mark.parametrize(("dated_on", "kept"), [(None, 30), (5, 30), (20, 20)])
def test_an_undated_refund_lowers_the_value_once_and_the_model_never_sees_it(model, dated_on, kept):
    order = event("ann", 1, event_id="o", amount=100, updated_at=day(10))
    dated = [event("ann", dated_on, "refund", order_id="o", amount=10)] if dated_on else []
    with_it, without = (Windows.of(log_of([each, *dated])) for each in (order | {"refunded": 70}, order))
    assert kept_spend(facts_of(with_it)).tolist() == [kept]
    assert model.definition.usual_spend(facts_of(with_it)) < model.definition.usual_spend(facts_of(without))
    assert Snapshot.of(model, with_it).risk(day(25)) == Snapshot.of(model, without).risk(day(25))

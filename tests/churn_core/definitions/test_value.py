"""A customer's usual spend, which ranks the at-risk list."""

import pytest

from churn_core.definitions import NAMES, definition_named
from churn_core.definitions.cancel import Cancel
from churn_core.definitions.lapse import Lapse
from churn_core.times import DAY
from tests.churn_core.in_memory import InMemoryMonitor, facts_from
from tests.harness.events import event, regular

HUGE_AND_REFUNDED = [event("c", 100.1, amount=77_183), event("c", 100.2, "refund", amount=77_183)]


def test_a_long_standing_customers_usual_spend_is_near_their_rate():
    facts = facts_from(regular("c", 1000, every=5, orders=200))
    assert Lapse(20 * DAY).usual_spend(facts) == pytest.approx(4 * 5.0, rel=0.02)


def test_two_orders_in_one_week_do_not_pass_for_a_habit():
    assert Lapse(90 * DAY).usual_spend(facts_from([event("c", 0), event("c", 3)])) <= 40


@pytest.mark.parametrize("name", NAMES)
def test_a_huge_order_that_was_refunded_in_full_has_no_value(name):
    assert definition_named(name)(20 * DAY).usual_spend(facts_from(HUGE_AND_REFUNDED)) == 0


def test_a_refund_counts_even_after_further_orders():
    orders = regular("c", 120)
    late_refund = [HUGE_AND_REFUNDED[0], event("c", 125, "refund", amount=77_183)]
    with_it, without = (Lapse(20 * DAY).usual_spend(facts_from(each)) for each in (orders + late_refund, orders))
    assert with_it == pytest.approx(without)


def test_a_refunded_order_does_not_put_its_customer_first_on_the_list(model):
    better = [e | {"amount": 6.0} for e in regular("better", 100)]
    monitor = InMemoryMonitor(model, [*regular("c", 100), *HUGE_AND_REFUNDED, *better], since=101)
    monitor.run_until(125)
    refunded, other = monitor.customers.tracking["listed_spend"]
    assert refunded == pytest.approx(other * 5 / 6)
    assert monitor.raises("c")[0].data.value_at_risk < 20


@pytest.mark.parametrize(("every", "monthly"), [(30, 120), (31, 120), (91, 40), (365, 10), (7, 120 * 365.25 / 84)])
def test_a_subscriber_is_worth_their_payment_by_the_month_until_they_cancel(every, monthly):
    payments, cancel = [event("c", n * every, amount=120) for n in range(3)], Cancel(30 * DAY)
    assert cancel.usual_spend(facts_from(payments)) == pytest.approx(monthly)
    assert cancel.usual_spend(facts_from([*payments, event("c", 2 * every + 1, "cancel")])) == 0

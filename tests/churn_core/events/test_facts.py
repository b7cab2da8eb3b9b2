import numpy as np
import pytest

from churn_core.events.facts import FACTS, add_rows, facts_after_each_row, facts_of
from churn_core.events.window import Windows
from tests.churn_core.in_memory import facts_from
from tests.harness.events import day, event, log_of, shop


def test_facts_come_out_the_same_whole_in_two_parts_and_row_by_row():
    windows = Windows.of(log_of(shop(40)))
    whole, in_parts, early = facts_of(windows), np.zeros(len(windows), FACTS), windows.rows["time"] < day(120)
    add_rows(in_parts, windows.where(early))
    add_rows(in_parts, windows.where(~early))
    assert whole["order_days"].max() > 13
    assert in_parts.tobytes() == whole.tobytes() == facts_after_each_row(windows)[windows.bounds[1:] - 1].tobytes()


@pytest.mark.parametrize(
    ("kind", "is_activity"),
    [
        ("contacted", False),
        ("campaign", False),
        ("email_sent", False),
        ("Email Delivered", False),
        ("email_opened", True),
        ("coupon_redeemed", True),
        ("complaint", True),
    ],
)
def test_only_what_the_customer_does_is_activity(kind, is_activity):
    assert facts_from([event("c", 0), event("c", 5, kind)])["last_event"] == day(5 * is_activity)


def test_a_second_copy_of_an_order_changes_no_fact():
    order = event("c", 0, event_id="x")
    assert facts_from([order, event("c", 9, event_id="x")]).tobytes() == facts_from([order]).tobytes()

"""The limit is max(30 days, 3 x (the sum of the last n gaps + H / 3) / (n + 1)), with n at most 12."""

import numpy as np
import pytest

from churn_core.definitions.lapse import Lapse
from churn_core.times import DAY
from tests.churn_core.in_memory import facts_from, risk_of
from tests.harness.events import day, event, regular


def with_gaps(*gaps):
    return facts_from([event("c", int(at)) for at in np.cumsum([0, *gaps])])


@pytest.mark.parametrize(
    ("horizon_days", "gaps", "limit_days", "usual_gap"),
    [
        (90, [], 90, 0),
        (14, [], 30, 0),
        (90, [10], 60, 10),  # 3 x (10 + 30) / 2
        (30, [7, 7, 7], 30, 7),  # 3 x (21 + 10) / 4 is only 23.25
        (90, [20, 70, 30], 112.5, 30),  # 3 x (120 + 30) / 4
        (90, [50, 10, 40, 21], 90.6, 30.5),  # 3 x (121 + 30) / 5
        (60, [300, *[20] * 12], 60, 20),  # 3 x (240 + 20) / 13: the thirteenth gap back is left out
        (60, [150, *[20] * 11], 90, 20),  # 3 x (370 + 20) / 13: the twelfth still counts
    ],
)
def test_the_limit_and_the_usual_gap_are_as_worked_by_hand(horizon_days, gaps, limit_days, usual_gap):
    facts = with_gaps(*gaps)
    assert Lapse(horizon_days * DAY).lapses_at(facts) == day(sum(gaps) + limit_days)
    assert facts["usual_gap"] == usual_gap


def test_orders_on_one_utc_day_count_as_one_and_the_silence_starts_at_the_last():
    facts = facts_from([event("c", at) for at in (0.1, 0.9, 20.05, 20.5, 20.75)])
    assert (facts["orders"], facts["order_days"], facts["usual_gap"]) == (5, 2, 20)
    assert Lapse(90 * DAY).lapses_at(facts) == day(20.75 + 75)


def test_orders_either_side_of_midnight_are_a_day_apart():
    assert facts_from([event("c", 0.99), event("c", 1.01)])["usual_gap"] == 1


def test_only_repeat_customers_within_their_limit_can_be_kept():
    lapse, repeat = Lapse(90 * DAY), with_gaps(10)
    assert [lapse.can_be_kept(repeat, now)[0] for now in (day(70) - 1, day(70))] == [True, False]
    assert not lapse.can_be_kept(with_gaps(), day(1))


def test_churn_is_no_order_before_the_limit_however_late_the_question_is_asked():
    lapse, facts = Lapse(90 * DAY), with_gaps(10).repeat(2)
    deadline = lapse.deadline(facts, np.array([day(11), day(69)]))
    assert deadline.tolist() == [day(70)] * 2
    assert lapse.churned(np.array([day(70) - 1, day(70)]), deadline).tolist() == [False, True]


def test_risk_climbs_through_a_silence_and_is_one_from_the_limit_on(model):
    risks = [risk_of(model, regular("ann", 100), on_day) for on_day in (101, 110, 120, 129.9, 130, 400)]
    assert risks[0] < 0.2 < risks[1] < risks[2] < risks[3] < risks[4] == risks[5] == 1

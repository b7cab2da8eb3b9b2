import pytest

from churn_core.definitions.cancel import Cancel
from churn_core.definitions.inactivity import Inactivity
from churn_core.definitions.lapse import Lapse
from churn_core.errors import TooLittleHistory
from churn_core.model.card import Architecture, Card, Vocabulary
from churn_core.times import DAY
from tests.harness.events import day, event, log_of, regular
from trainer.fitting.horizon import lacking_for_a_fit, settle_horizon


def buyers(count, last_day, every, orders):
    return log_of([e for n in range(count) for e in regular(f"c{n}", last_day, every, orders)])


def test_the_horizon_is_the_ninetieth_percentile_gap_rounded():
    assert settle_horizon(buyers(40, 280, 28, 11), day(281), Lapse, None).days == 30


def test_the_horizon_is_shortened_to_what_the_history_supports():
    events = [e for n in range(40) for e in [event(f"c{n}", 0), *regular(f"c{n}", 100, 4, 3)]]
    horizon = settle_horizon(log_of(events), day(101), Lapse, None)
    assert (horizon.days, "101 days of history" in horizon.why, horizon.state) == (30, True, "capped")


@pytest.mark.parametrize(
    ("log", "definition", "message"),
    [
        (buyers(5, 50, 5, 11), Lapse(7 * DAY), "5 customers, and a model of the shop's own needs at least 30"),
        (buyers(40, 50, 5, 11), Inactivity(90 * DAY), "horizon of 90 days needs at least 135 days"),
        (buyers(40, 50, 5, 1), Lapse(7 * DAY), "0 of 40 customers ordered on a second day"),
        (buyers(40, 50, 5, 11), Cancel(7 * DAY), "0 of 40 subscribers have a `cancel` event"),
    ],
)
def test_a_history_that_supports_no_fit_says_what_it_lacks(log, definition, message):
    assert message in lacking_for_a_fit(log, day(51), definition)


def test_with_under_three_repeat_buyers_there_is_no_horizon():
    with pytest.raises(TooLittleHistory, match=r"2 of 2 customers ordered on a second day.* at least 3"):
        settle_horizon(buyers(2, 50, 5, 11), day(51), Lapse, None)


def test_a_shop_of_three_days_is_not_held_to_a_horizon_of_one_day():
    horizon = settle_horizon(buyers(40, 3, 1, 4), day(3.5), Lapse, None)
    assert (horizon.days, horizon.state) == (7, "provisional")


def test_a_history_of_under_three_usual_gaps_gives_a_provisional_horizon_of_one_usual_gap():
    horizon = settle_horizon(buyers(40, 56, 28, 3), day(57), Lapse, None)
    assert (horizon.days, horizon.state) == (30, "provisional")


@pytest.mark.parametrize(
    ("live", "customers", "last_day", "expected"),
    [
        pytest.param((14, "capped"), 40, 140, (30, "capped"), id="a capped one grows"),
        pytest.param((14, "capped"), 40, 308, (30, "fixed"), id="and settles at a tenth of the history"),
        pytest.param((45, "capped"), 40, 308, (45, "capped"), id="but never shrinks"),
        pytest.param((14, "fixed"), 40, 308, (14, "fixed"), id="a fixed one stays"),
        pytest.param((60, "provisional"), 5, 308, (60, "provisional"), id="a provisional one does not flap"),
        pytest.param((60, "provisional"), 40, 308, (30, "fixed"), id="and is chosen afresh for the first fit"),
    ],
)
def test_a_live_models_horizon_in_a_shop_whose_gaps_are_four_weeks(live, customers, last_day, expected):
    days, state = live
    card = Card(
        churn="lapse",
        horizon_days=days,
        horizon_state=state,
        architecture=Architecture(),
        vocabulary=Vocabulary(["order"]),
    )
    log = buyers(customers, last_day, 28, last_day // 28 + 1)
    horizon = settle_horizon(log, day(last_day + 1), Lapse, None, card)
    assert (horizon.days, horizon.state) == expected
    given = settle_horizon(log, day(last_day + 1), Lapse, days * DAY, card)
    assert (given.days, given.state) == (days, "fixed")

import pytest

from churn_core.definitions.cancel import Cancel
from churn_core.definitions.inactivity import Inactivity
from churn_core.definitions.lapse import Lapse
from churn_core.errors import TooLittleHistory
from churn_core.times import DAY
from tests.harness.events import day, event, log_of, regular
from trainer.fitting.horizon import settle_horizon


def buyers(count, last_day, every, orders):
    return log_of([e for n in range(count) for e in regular(f"c{n}", last_day, every, orders)])


def test_the_horizon_is_the_ninetieth_percentile_gap_rounded():
    assert settle_horizon(buyers(40, 280, 28, 11), day(281), Lapse, None).days == 30


def test_the_horizon_is_shortened_to_what_the_history_supports():
    events = [e for n in range(40) for e in [event(f"c{n}", 0), *regular(f"c{n}", 100, 4, 3)]]
    horizon = settle_horizon(log_of(events), day(101), Lapse, None)
    assert (horizon.days, "101 days of history" in horizon.why) == (30, True)


@pytest.mark.parametrize(
    ("log", "kind", "given", "message"),
    [
        (buyers(5, 50, 5, 11), Lapse, None, "5 customers, and training needs at least 30"),
        (buyers(40, 50, 25, 3), Lapse, None, "cover 51 days.* needs at least 63 days"),
        (buyers(40, 50, 5, 11), Inactivity, 90 * DAY, "horizon of 90 days needs at least 135 days"),
        (buyers(40, 50, 5, 1), Lapse, None, "Nearly everyone churns"),
        (buyers(40, 50, 5, 11), Cancel, None, "Nearly no one churns"),
    ],
)
def test_too_little_history_says_how_much_is_needed(log, kind, given, message):
    with pytest.raises(TooLittleHistory, match=message):
        settle_horizon(log, day(51), kind, given)

import numpy as np
import pytest

from stream_app.worker.outage import WEEK_HOURS, gap_end, usual_week

FIRST_HOUR = 473_000


def orders(per_day, weeks, seed):
    """Nothing at night, and nothing on one day of the week."""
    hours = FIRST_HOUR + np.arange(weeks * WEEK_HOURS)
    open_for_business = (hours % 24 >= 8) & (hours % WEEK_HOURS >= 24)
    return np.random.default_rng(seed).poisson(per_day / 16 * open_for_business)


def judge(counts):
    return gap_end(
        counts[4 * WEEK_HOURS :], FIRST_HOUR + 4 * WEEK_HOURS, usual_week(counts[: 4 * WEEK_HOURS], FIRST_HOUR)
    )


@pytest.mark.parametrize("per_day", [1, 10, 100, 100_000])
def test_quiet_nights_closed_days_and_the_week_after_a_sale_are_no_outage(per_day):
    for seed in range(50):
        counts = orders(per_day, 5, seed)
        assert judge(counts) is None
        counts[2 * WEEK_HOURS : 2 * WEEK_HOURS + 72] *= 4
        assert judge(counts) is None


@pytest.mark.parametrize(("per_day", "share_left"), [(20, 0), (1000, 0.1)])
def test_three_days_with_next_to_no_orders_are_an_outage_that_ends_where_they_do(per_day, share_left):
    counts = orders(per_day, 5, seed=0)
    start = 4 * WEEK_HOURS + (96 - FIRST_HOUR) % WEEK_HOURS
    counts[start : start + 72] = counts[start : start + 72] * share_left
    assert judge(counts) == pytest.approx(FIRST_HOUR + start + 72, abs=16)

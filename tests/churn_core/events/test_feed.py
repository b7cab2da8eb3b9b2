"""Neither the feed time nor the end of a file is moved by a stray date."""

from churn_core.events.feed import ACTIVITY, ORDERS, FeedTime, end_of, start_of
from tests.harness.events import day, event, log_of, till


def feed_after(days, feed=100, wall=1000):
    tracker, now = FeedTime(), day(feed)
    for on_day in days:
        now = tracker.after(now, log_of([event("c", on_day)]).rows, day(wall))
    return (now - day(0)) / (day(1) - day(0))


def test_orders_within_a_day_of_each_other_advance_the_feed():
    assert feed_after([100.5, 101.5, 99]) == 101.5


def test_a_stray_order_moves_nothing_however_often_it_is_delivered():
    assert feed_after([100.25, 100.5, 500, 500, 500, 100.75, 101]) == 101


def test_a_long_jump_counts_as_the_median_of_five():
    assert feed_after([110, 120, 130, 140]) == 100
    assert feed_after([110, 120, 130, 140, 150]) == 130


def test_the_feed_never_passes_the_wall_clock():
    assert feed_after([100.75], wall=100.5) == 100.5


def test_stray_dates_move_neither_end_of_a_log():
    log = log_of([event("early", -900), *till(0, 50), event("late", 300), event("later", 600)])
    assert (start_of(log), end_of(log, ORDERS)) == (day(0), day(50) + 1)


def test_a_few_sparse_events_all_count():
    assert end_of(log_of([event("a", 0), event("a", 0.1), event("b", 90)]), ORDERS) == day(90) + 1


def test_interactions_that_outlast_the_orders_do_not_pass_for_silence():
    log = log_of([*till(0, 50), *(event("a", on_day, "page_view") for on_day in range(52, 90))])
    assert end_of(log, ORDERS) == day(50) + 1
    assert end_of(log, ACTIVITY) == day(89) + 1

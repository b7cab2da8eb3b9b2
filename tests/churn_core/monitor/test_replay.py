import pytest

from churn_core.alerts.alert import CLEARED, RAISED
from churn_core.alerts.policy import MissingOrders
from churn_core.monitor.customers import Context
from churn_core.monitor.replay import replay
from churn_core.times import DAY, HOUR, parse_iso
from tests.harness.events import day, log_of, regular, shop, till


@pytest.fixture(scope="module")
def log():
    return log_of(shop(400, seed=7))


@pytest.fixture(scope="module")
def alerts(model, log):
    return list(replay(log, Context(model=model), day(140), day(200)))


def test_on_a_whole_shop_every_raise_keeps_the_rules_of_lapse(model, alerts):
    leaver_value = model.card.leaver_value
    raises = [alert for alert in alerts if alert.type == RAISED]
    assert {alert.data.trigger for alert in raises} == {"silence", "event"}
    assert len({(alert.subject, alert.data.last_order_at) for alert in raises}) == len(raises) > 50
    for alert in raises:
        data, sent = alert.data, parse_iso(alert.time)
        assert data.risk >= data.threshold
        assert data.threshold == pytest.approx(min(max(0.5 * leaver_value / data.usual_spend, 0.2), 0.7), abs=0.001)
        assert data.usual_gap_days is not None
        assert parse_iso(data.last_order_at) + DAY <= sent < parse_iso(data.lapses_at)
        assert data.trigger == "event" or sent >= parse_iso(data.last_order_at) + (data.usual_gap_days - 0.5) * DAY


def test_orders_that_went_missing_change_no_earlier_alert(model, log, alerts):
    """`policy set --preview` replays the last weeks of a shop that may since have been closed for a holiday."""
    context = Context(model=model, missing_orders=MissingOrders(day(190), day(193)))
    with_gap = list(replay(log, context, day(140), day(200)))
    earlier, earlier_with_gap = ([a for a in each if parse_iso(a.time) < day(189)] for each in (alerts, with_gap))
    assert earlier == earlier_with_gap
    assert len(with_gap) < len(alerts)


def test_alerts_come_in_time_order_and_each_clear_follows_its_raise(alerts):
    times, open_alerts = [parse_iso(alert.time) for alert in alerts], {}
    assert times == sorted(times)
    assert {alert.type for alert in alerts} == {RAISED, CLEARED}
    for alert in alerts:
        assert open_alerts.pop(alert.subject, None) == (alert.data.alert_id if alert.type == CLEARED else None)
        if alert.type == RAISED:
            open_alerts[alert.subject] = alert.id


def test_finer_steps_raise_the_same_leavers_within_a_day(model, log, alerts):
    def raised(alerts):
        return {(a.subject, a.data.last_order_at): parse_iso(a.time) for a in alerts if a.type == RAISED}

    daily, finer = raised(alerts), raised(replay(log, Context(model=model), day(140), day(200), step=6 * HOUR))
    assert daily.keys() <= finer.keys()
    assert all(abs(daily[silence] - finer[silence]) <= DAY for silence in daily)
    # A finer step also catches those who were over the threshold only for hours before they ordered.
    assert len(finer) <= 1.1 * len(daily)


@pytest.mark.parametrize(("orders_until", "raised"), [(103, []), (125, ["ann"])])
def test_only_orders_move_the_clock(model, orders_until, raised):
    views = [e | {"type": "page_view"} for e in till(orders_until, 125)]
    log = log_of([*regular("ann", 100), *till(90, orders_until), *views])
    assert [alert.subject for alert in replay(log, Context(model=model), day(101), day(126))] == raised

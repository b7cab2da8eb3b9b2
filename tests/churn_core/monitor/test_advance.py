"""The lapse policy with a trained model, on synthetic customers."""

import numpy as np
import pytest

from churn_core.alerts.alert import CLEARED, RAISED
from churn_core.model.scoring import Snapshot
from churn_core.times import format_iso, parse_iso
from tests.churn_core.in_memory import InMemoryMonitor, risk_of, with_hazards_scaled
from tests.harness.events import day, event, regular, shop


def test_a_regular_who_stops_passes_through_every_stage_with_one_alert(model):
    monitor, stages = InMemoryMonitor(model, regular("ann", 100, orders=3), since=89), []
    for quarter in range(4 * 90 + 1, 4 * 135):
        monitor.run_until(quarter / 4)
        stages.append(monitor.stage("ann"))
    assert list(dict.fromkeys(stages)) == ["new", "active", "slipping", "at_risk", "lapsed"]
    (alert,) = monitor.alerts
    assert (alert.data.churn, alert.data.stage, alert.data.trigger) == ("lapse", "at_risk", "silence")
    assert alert.data.lapses_at == format_iso(day(130))
    sent = (parse_iso(alert.time) - day(0)) / (day(1) - day(0))
    assert risk_of(model, regular("ann", 100, orders=3), sent - 0.3) < alert.data.threshold <= alert.data.risk


def test_an_order_clears_the_alert_and_the_next_silence_earns_another(model):
    monitor = InMemoryMonitor(model, [*regular("ann", 100), event("ann", 120)], since=101)
    monitor.run_until(200)
    assert [(a.type, a.data.trigger, a.data.sequence) for a in monitor.alerts] == [
        (RAISED, "silence", 1),
        (CLEARED, "order", 2),
        (RAISED, "silence", 3),
    ]


def test_a_complaint_raises_within_the_usual_gap_at_once(model):
    monitor = InMemoryMonitor(model, regular("ann", 100, every=10), since=101, threshold=0.5)
    (alert,) = monitor.deliver(event("ann", 103, "complaint"))
    assert (alert.data.trigger, alert.data.reasons[0].fact) == ("event", "complaint")
    assert parse_iso(alert.time) - day(103) <= 1


def test_however_high_the_risk_neither_an_order_nor_a_silence_within_the_usual_gap_raises(model):
    orders = [*regular("ann", 82, every=10), event("ann", 91), event("ann", 100)]
    monitor = InMemoryMonitor(gloomy := with_hazards_scaled(model, 0.01), orders, since=83)
    assert monitor.run_until(109.5, step=0.5) == []
    assert risk_of(gloomy, orders, 100.1) > 0.5
    assert [alert.time for alert in monitor.run_until(111, step=0.5)] == [format_iso(day(110))]


def test_someone_whose_limit_passed_while_nothing_was_checked_is_not_raised(model):
    monitor = InMemoryMonitor(model, regular("ann", 100), since=101)
    assert monitor.run_until(131, step=30) == []
    assert monitor.stage("ann") == "lapsed"


@pytest.mark.parametrize(("choice", "raised"), [(None, 0), (True, 1)])
def test_a_first_time_buyer_is_raised_only_if_the_policy_includes_them(model, choice, raised):
    monitor = InMemoryMonitor(model, [event("once", 100)], since=101, first_time_buyers=choice)
    assert len(monitor.run_until(140)) == raised


def test_a_least_value_leaves_out_the_small_spender(model):
    big = [e | {"amount": 100.0} for e in regular("big", 100)]
    monitor = InMemoryMonitor(model, [*regular("small", 100), *big], since=101, min_value=100)
    assert [(alert.subject, alert.data.value_at_risk >= 100) for alert in monitor.run_until(140)] == [("big", True)]


def test_whoever_is_at_risk_when_monitoring_begins_is_marked_with_no_alert_and_no_clear(model):
    monitor = InMemoryMonitor(model, [*regular("ann", 100), event("ann", 125)], since=120)
    assert monitor.stage("ann") == "at_risk"
    assert monitor.run_until(126) == []
    assert monitor.stage("ann") == "active"


def test_risks_stepped_day_by_day_equal_those_from_the_whole_log(model):
    monitor = InMemoryMonitor(model, shop(60, seed=2), since=120)
    monitor.run_until(200, step=2)
    whole = Snapshot.at(model, monitor.log, day(200)).risk(day(200))
    assert np.count_nonzero(whole < 1) > 20
    assert monitor.risks() == pytest.approx(whole, abs=1e-4)


@pytest.mark.parametrize("kind", ["contacted", "campaign", "Campaign Email Sent", "newsletter"])
def test_what_the_shop_sends_is_not_activity_and_changes_no_alert(model, kind):
    orders = [e for e in shop(80, seed=4) if e["type"] == "order"]
    mail = [event(name, at + 0.5, kind) for name in {e["customer_id"] for e in orders} for at in range(140, 200, 2)]
    plain, mailed = (InMemoryMonitor(with_hazards_scaled(model, 0.3), e, since=150) for e in (orders, orders + mail))

    def told(monitor):
        monitor.run_until(200)
        return [(a.subject, a.time, a.data.trigger, a.data.summary, a.data.reasons[0].fact) for a in monitor.raises()]

    assert told(mailed) == told(plain)
    assert {alert.data.reasons[0].fact for alert in mailed.raises()} == {"silence", "small_order"}
    assert mailed.customers.facts["last_event"].tolist() == plain.customers.facts["last_event"].tolist()
    assert mailed.risks() == pytest.approx(plain.risks(), abs=1e-4)


def test_a_mail_just_before_an_alert_does_not_make_it_an_alert_about_an_event(model):
    events = [*regular("ann", 100, every=10), event("ann", 101, "complaint")]
    threshold = max(risk_of(model, events, on_day) for on_day in range(102, 113)) + 0.001
    mail = [event("ann", at + 0.5, "campaign") for at in range(102, 130)]
    (alert,) = InMemoryMonitor(model, events + mail, since=100.5, threshold=threshold).run_until(130)
    assert alert.data.reasons[0].fact == "complaint"
    assert (alert.data.trigger, alert.data.summary[:12]) == ("silence", "No order for")

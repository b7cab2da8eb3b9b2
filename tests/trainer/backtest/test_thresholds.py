from copy import copy

import pytest
from msgspec.structs import replace

from churn_core.alerts.alert import RAISED
from churn_core.monitor.customers import Context
from churn_core.monitor.replay import replay
from churn_core.progress import unwatched
from churn_core.times import parse_iso
from tests.harness.events import day, log_of, shop
from tests.harness.subscribers import subscribers
from trainer.backtest.thresholds import threshold_to_fill, try_thresholds


def test_the_alerts_are_the_monitors_and_the_rules_are_as_precise_or_as_sparing_on_the_same_customers(
    model, monkeypatch
):
    monkeypatch.setattr("trainer.backtest.thresholds.threshold_grid", lambda _: [0.3])
    log = log_of(shop(300, days=130, seed=4))
    trial = try_thresholds(model, log, day(70), day(130), 0.5, None, unwatched)
    alerts = replay(log, Context(model=model), day(70), day(130))
    raised = [alert for alert in alerts if alert.type == RAISED and parse_iso(alert.time) < day(100)]
    assert trial.advised.auto
    ours, rule = trial.advised.against_rule
    assert ours.alerts == len(raised) > 30
    assert ours.alerts_a_week == pytest.approx(2 * len(raised) * 7 / 30)
    assert trial.advised.own_gap.precision >= ours.precision
    assert 0 < rule.alerts <= ours.alerts
    assert rule.lapses == ours.lapses


def test_for_subscriptions_the_advice_uses_spare_capacity_and_is_set_before_the_test(subscription_model, monkeypatch):
    monkeypatch.setattr("trainer.backtest.thresholds.threshold_grid", lambda _: [])
    model = copy(subscription_model)
    model.card = replace(model.card, threshold=0.6)
    log = log_of(subscribers(700, days=200, seed=9).events)
    trial = try_thresholds(model, log, day(140), day(200), 1.0, 60, unwatched)
    advised, auto = (row.buyers["all"] for row in (trial.advised, trial.rows[0]))
    assert auto.alerts_a_week < advised.alerts_a_week <= 60
    assert advised.warned_value > auto.warned_value
    assert advised.precision > 2 * trial.base_rate
    assert threshold_to_fill(model, log.before(day(140)), day(140), 60) == trial.advised.threshold
    assert threshold_to_fill(subscription_model, log, day(140), 1) is None

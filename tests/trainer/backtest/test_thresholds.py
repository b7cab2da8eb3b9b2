from copy import copy

import pytest
from msgspec.structs import replace

from churn_core.alerts.alert import RAISED
from churn_core.monitor.customers import Context
from churn_core.monitor.replay import replay
from churn_core.progress import unwatched
from churn_core.times import parse_iso
from tests.harness.events import day, log_of, shop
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


def test_the_threshold_for_a_capacity_falls_with_the_room_and_ignores_the_test_period(model):
    model = copy(model)
    model.card = replace(model.card, threshold=0.8, leaver_value=0.0)
    log = log_of(shop(200, days=130, seed=4))
    tight, roomy, ample = (threshold_to_fill(model, log, day(90), capacity) for capacity in (1, 15, 1000))
    assert (tight, ample) == (None, 0.33)
    assert ample <= roomy == threshold_to_fill(model, log.before(day(90)), day(90), 15)

import numpy as np
import pytest

from churn_core.alerts.alert import RAISED
from churn_core.events.window import Windows
from churn_core.explain.counterfactuals import counterfactuals
from churn_core.explain.detail import detail_of
from churn_core.explain.reasons import explain
from churn_core.model.snapshot import Snapshot
from churn_core.times import DAY, parse_iso
from churn_io.monitor.lookup import look_up
from tests.harness.events import day, event, log_of, regular, shop, when
from tests.harness.monitor import Monitor
from tests.harness.subscribers import CAUSE, CAUSE_LASTS_DAYS, subscribers


def risk_of(model, events, on_day):
    return Snapshot.at(model, log_of(events), day(on_day)).risk(day(on_day))[0]


def test_an_effect_is_the_risk_less_the_risk_without_the_fact(model):
    calm = regular("ann", 100)
    events = [*calm, event("ann", 101, "complaint")]
    window = Windows.of(log_of(events))
    ((reasons, attention),) = explain(Snapshot.of(model, window), window, np.array([day(104)]))
    assert (reasons[0].fact, reasons[0].text) == ("complaint", "One complaint event, 3 days ago.")
    assert reasons[0].effect == pytest.approx(risk_of(model, events, 104) - risk_of(model, calm, 104), abs=1e-4)
    assert len(attention) == 3
    assert 1 > attention[0].weight >= attention[1].weight >= attention[2].weight > 0


@pytest.mark.parametrize(("silence", "period"), [(1, "the last 40 days"), (60, "the 40 days before they fell silent")])
def test_ordering_rarely_is_a_fact_however_long_the_silence(model, silence, period):
    window, now = Windows.of(log_of([event("rare", at) for at in (10, 90, 100)])), np.array([day(100 + silence)])
    found = {each.fact: each for each in counterfactuals(model.card, window, Snapshot.of(model, window).facts, now)}
    assert found["few_orders"].describe(0) == f"Only 2 orders in {period}."
    assert found["few_orders"].windows.lengths.tolist() == [5]


def test_reasons_do_not_depend_on_who_is_explained_beside_them(model):
    windows = Windows.of(log_of(shop(60, seed=8)).before(day(200)))
    now = np.full(len(windows), day(200))
    together = explain(Snapshot.of(model, windows), windows, now)
    assert {"silence", "few_orders", "complaint"} <= {reason.fact for each in together for reason in each.reasons}
    for index, (reasons, _) in enumerate(together):
        window = windows.take(np.array([index]))
        ((alone, _),) = explain(Snapshot.of(model, window), window, now[:1])
        assert 1 <= len(reasons) <= 3
        assert [(r.text, pytest.approx(r.effect, abs=2e-4)) for r in alone] == [(r.text, r.effect) for r in reasons]


def test_the_planted_cause_is_among_the_reasons_of_those_that_it_affects(settings, subscription_model):
    people, monitor = subscribers(600, days=150, seed=3), Monitor(settings, subscription_model, threshold=None)
    for today in range(3, 151, 3):
        monitor.ingest([e for e in people.events if day(today - 3) <= when(e) < day(today)])
        monitor.tick(today)
    affected = [
        alert
        for alert in monitor.alerts
        if alert.type == RAISED
        and any(
            0 <= parse_iso(alert.time) - at < CAUSE_LASTS_DAYS * DAY for at in people.troubled.get(alert.subject, [])
        )
    ]
    named = np.mean([CAUSE in [reason.fact for reason in alert.data.reasons] for alert in affected])
    print(f"The cause is named in {named:.0%} of {len(affected)} alerts")
    assert len(affected) > 50
    assert named >= 0.8


def test_the_survival_curve_ends_at_the_risk_and_the_next_order_is_expected_on_rhythm(model):
    log = log_of(regular("ann", 100, every=8))
    detail = detail_of(model, "ann", Windows.of(log), day(101), log.names)
    chances = [chance for _, chance in detail.survival]
    assert (chances[0], chances[-1]) == (1, pytest.approx(detail.risk, abs=1e-5))
    assert chances == sorted(chances, reverse=True)
    assert day(105) <= parse_iso(detail.expected_next_order) <= day(111)
    assert sum(e.attention for e in detail.events) == pytest.approx(1, abs=1e-3)
    assert detail.percentile < 60


def test_a_customer_is_told_why_there_was_no_alert(settings, model):
    monitor = Monitor(settings, model)
    monitor.ingest(
        [*regular("calm", 100), *regular("gone", 80), *regular("cross", 99), event("cross", 100, "complaint")]
    )
    monitor.tick(101)
    standing = {name: look_up(monitor.store, monitor.context, name).standing for name in ("calm", "gone", "cross")}
    assert standing["calm"].startswith("No alert: risk is below the threshold of 0.50")
    assert standing["gone"] == "Alerted on 2024-04-11, when risk met the threshold."
    assert standing["cross"] == "No alert before 2024-04-14: they ordered only lately."

import numpy as np
import pytest

from churn_core.alerts.alert import RAISED
from churn_core.events.window import Windows
from churn_core.explain.counterfactuals import buyer_facts
from churn_core.explain.reasons import explain
from churn_core.model.scoring import Snapshot
from churn_core.monitor.customers import Context
from churn_core.monitor.replay import replay
from churn_core.times import DAY, parse_iso
from tests.churn_core.in_memory import risk_of
from tests.harness.events import day, event, log_of, regular, shop
from tests.harness.subscribers import CAUSE, CAUSE_LASTS_DAYS, subscribers


def test_an_effect_is_the_risk_less_the_risk_without_the_fact(model):
    calm = regular("ann", 100)
    events = [*calm, event("ann", 101, "complaint")]
    window = Windows.of(log_of(events))
    ((reasons, attention, _),) = explain(Snapshot.of(model, window), window, np.array([day(104)]))
    assert (reasons[0].fact, reasons[0].text) == ("complaint", "One complaint event, 3 days ago.")
    assert reasons[0].effect == pytest.approx(risk_of(model, events, 104) - risk_of(model, calm, 104), abs=1e-4)
    assert len(attention) == 3
    assert 1 > attention[0].weight >= attention[1].weight >= attention[2].weight > 0


@pytest.mark.parametrize(("silence", "period"), [(1, "the last 40 days"), (60, "the 40 days before they fell silent")])
def test_ordering_rarely_is_a_fact_however_long_the_silence(model, silence, period):
    window, now = Windows.of(log_of([event("rare", at) for at in (10, 90, 100)])), np.array([day(100 + silence)])
    found = {each.fact: each for each in buyer_facts(model.card, window, Snapshot.of(model, window).facts, now)}
    assert found["few_orders"].describe(0) == f"Only 2 orders in {period}."
    assert found["few_orders"].windows.lengths.tolist() == [5]


def test_reasons_do_not_depend_on_who_is_explained_beside_them(model):
    windows = Windows.of(log_of(shop(60, seed=8)).before(day(200)))
    now = np.full(len(windows), day(200))
    together = explain(Snapshot.of(model, windows), windows, now)
    assert {"silence", "page_view", "complaint"} <= {reason.fact for each in together for reason in each.reasons}
    assert all(reason.effect > 0 or reason.fact == "silence" for each in together for reason in each.reasons)
    for index, (reasons, _, _) in enumerate(together):
        window = windows.take(np.array([index]))
        ((alone, _, _),) = explain(Snapshot.of(model, window), window, now[:1])
        assert 1 <= len(reasons) <= 3
        assert [(r.text, pytest.approx(r.effect, abs=2e-4)) for r in alone] == [(r.text, r.effect) for r in reasons]


def test_the_planted_cause_is_among_the_reasons_of_those_that_it_affects(subscription_model):
    people = subscribers(600, days=150, seed=3)
    alerts = replay(log_of(people.events), Context(model=subscription_model), day(0), day(150), step=3 * DAY)
    affected = [
        alert
        for alert in alerts
        if alert.type == RAISED
        and any(
            0 <= parse_iso(alert.time) - at < CAUSE_LASTS_DAYS * DAY for at in people.troubled.get(alert.subject, [])
        )
    ]
    named = np.mean([CAUSE in [reason.fact for reason in alert.data.reasons] for alert in affected])
    assert len(affected) > 50
    assert named >= 0.8


@pytest.mark.parametrize("kind", ["contacted", "campaign"])
@pytest.mark.parametrize("which", ["model", "inactivity_model", "subscription_model"])
def test_being_contacted_keeps_the_silence_reason_and_is_no_reason_itself(request, which, kind):
    model, now = request.getfixturevalue(which), np.array([day(115)])

    def reasons_for(events):
        window = Windows.of(log_of(events))
        return explain(Snapshot.of(model, window), window, now)[0].reasons

    plain, contacted = reasons_for(regular("ann", 100)), reasons_for([*regular("ann", 100), event("ann", 114, kind)])
    assert [(r.text, pytest.approx(r.effect, abs=2e-4)) for r in contacted] == [(r.text, r.effect) for r in plain]
    if model.definition.predicts_orders():
        assert contacted[0].text == "No order for 15 days; usually every 5."

import pytest

from churn_core.model import scoring
from churn_core.model.scoring import Snapshot
from tests.harness.events import day, event, log_of, shop


def test_a_customers_risk_does_not_depend_on_who_is_scored_beside_them(model, monkeypatch):
    log = log_of(shop(80, seed=5))
    together = Snapshot.at(model, log, day(200)).risk(day(200))
    monkeypatch.setattr(scoring, "ROWS_AT_ONCE", 20)
    assert Snapshot.at(model, log, day(200)).risk(day(200)) == pytest.approx(together, abs=1e-5)


@pytest.mark.parametrize("which", ["model", "inactivity_model"])
def test_oddities_get_a_risk_like_anyone_else(request, which):
    events = [event("once", 5), event("twin", 5, event_id="a"), event("twin", 5, event_id="b")]
    events += [event("whale", n / 100, amount=1e12) for n in range(5000)]
    events += [event("free", 5, amount=None), event("novel", 5), event("novel", 6, "hologram")]
    model, log = request.getfixturevalue(which), log_of(events)
    risk = dict(zip(log.customers, Snapshot.at(model, log, day(25)).risk(day(25)), strict=True))
    assert all(0 <= value <= 1 for value in risk.values())
    assert risk["novel"] == pytest.approx(risk["once"], abs=1e-5)

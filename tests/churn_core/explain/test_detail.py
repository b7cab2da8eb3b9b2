import pytest

from churn_core.events.window import Windows
from churn_core.explain.detail import detail_of
from churn_core.times import format_iso, parse_iso
from tests.harness.events import day, log_of, regular


def detail_on(model, on_day, **options):
    log = log_of(regular("ann", 100, every=8))
    return detail_of(model, "ann", Windows.of(log), day(on_day), log.names, **options)


@pytest.mark.parametrize(("which", "days_left"), [("model", 29), ("inactivity_model", 20)])
def test_the_survival_curve_ends_at_the_risk_and_the_next_order_is_expected_on_rhythm(request, which, days_left):
    detail = detail_on(request.getfixturevalue(which), 101)
    chances = [chance for _, chance in detail.survival]
    assert (chances[0], detail.survival[-1]) == (1, (days_left, pytest.approx(detail.risk, abs=1e-5)))
    assert chances == sorted(chances, reverse=True)
    assert day(105) <= parse_iso(detail.expected_next_order) <= day(111)
    assert sum(e.attention for e in detail.events) == pytest.approx(1, abs=1e-3)
    assert detail.percentile < 60


def test_someone_who_has_lapsed_has_a_risk_of_one_and_no_forecast(model):
    detail = detail_on(model, 140)
    assert (detail.risk, detail.lapses_at, detail.reasons[0].fact) == (1, format_iso(day(130)), "silence")
    assert (detail.survival, detail.expected_next_order) == ([], None)


def test_a_detail_without_risk_gives_none_away(model):
    detail = detail_on(model, 115, with_risk=False)
    assert (detail.risk, detail.value_at_risk, detail.percentile) == (None, None, None)
    assert (detail.reasons, detail.survival, detail.risk_history, detail.orders) == ([], [], [], 12)

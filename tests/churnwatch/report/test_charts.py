from churn_core.alerts.outcomes import CalibrationBin, Outcomes
from churn_core.events.window import Windows
from churn_core.explain.detail import detail_of
from churnwatch.report.charts import outcomes_chart, share_axis, survival_chart, timeline_chart
from tests.harness.events import day, log_of, regular


def labels(axis):
    return [text for _, text in axis.ticks]


def test_an_axis_of_shares_follows_the_values_and_stops_at_certainty():
    assert labels(share_axis("risk", [0.004, 0.02])) == ["0%", "0.5%", "1%", "1.5%", "2%"]
    assert labels(share_axis("risk", [0.99]))[-1] == "100%"


def test_rare_churn_fills_the_chart_of_outcomes():
    outcomes = Outcomes(summary="", raised=90, judged=90, calibration=[CalibrationBin(0.06, 0.04, 90)])
    ((x, y, _),) = outcomes_chart(outcomes).series[-1].points
    assert min(x, y) > 0.5


def test_a_customers_charts_show_their_past_and_run_to_their_own_limit(model):
    log = log_of(regular("ann", 100))
    detail = detail_of(model, "ann", Windows.of(log), day(108), log.names)
    chart = survival_chart(detail)
    assert (chart.x.high, chart.caption) == (22, "This silence reaches its limit on 2024-05-10.")
    assert labels(timeline_chart(detail, 0.5).x) == ["2024-02-15", "2024-03-17", "2024-04-18"]

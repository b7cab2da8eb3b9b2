"""A change of policy, definition or model says nothing about any customer, and mutes nobody."""

import numpy as np
import pytest

from churn_core.alerts.alert import RAISED
from churn_core.alerts.policy import SWAP_SPREAD
from churn_core.times import parse_iso
from tests.churn_core.in_memory import InMemoryMonitor, with_hazards_scaled
from tests.harness.events import day, event, regular

NAMES = [f"c{n}" for n in range(60)]
SILENT = [e for n, name in enumerate(NAMES) for e in regular(name, 100 + n / 4, every=8)]
"""By day 124 they have been silent for 9 to 24 days."""


@pytest.fixture
def changes(model, inactivity_model):
    """Each is the model to start with, and then what changes."""

    def horizon(days):
        return with_hazards_scaled(inactivity_model, days / 20, horizon_days=days)

    return {
        "higher threshold": (model, {"threshold": 0.95}),
        "lower threshold": (model, {"threshold": 0.1}),
        "higher threshold for inactivity": (inactivity_model, {"threshold": 0.9}),
        "longer horizon": (horizon(14), {"model": horizon(40)}),
        "shorter horizon": (horizon(40), {"model": horizon(7)}),
        "to lapse": (inactivity_model, {"model": with_hazards_scaled(model, 3)}),
        "to inactivity": (model, {"model": with_hazards_scaled(inactivity_model, 0.3)}),
    }


EACH_CHANGE = pytest.mark.parametrize(
    "name",
    [
        "higher threshold",
        "lower threshold",
        "higher threshold for inactivity",
        "longer horizon",
        "shorter horizon",
        "to lapse",
        "to inactivity",
    ],
)


def running(model, events):
    monitor = InMemoryMonitor(model, events, since=100.1, threshold=0.5)
    monitor.run_until(124)
    return monitor


@EACH_CHANGE
def test_a_change_sends_no_recovered_and_no_burst_of_raises(changes, name):
    monitor = running(changes[name][0], SILENT)
    was_open = monitor.customers.status["at_risk"].copy()
    assert monitor.change(**changes[name][1]) == []
    risks, threshold = monitor.risks(), monitor.context.policy.threshold
    would_recover, would_raise = was_open & (risks < 0.8 * threshold), ~was_open & (risks >= threshold)
    assert np.count_nonzero(would_recover | would_raise) >= 5

    # Four customers a day reach any given length of silence, so four raises a day is the ordinary pace.
    assert len(monitor.run_until(125, step=0.25)) <= 5
    assert {alert.type for alert in monitor.run_until(160)} <= {RAISED}
    assert monitor.customers.status["at_risk"][was_open].all()


@EACH_CHANGE
def test_after_a_change_open_alerts_still_clear_and_everyones_next_silence_is_raised(changes, name):
    returns = [e for customer in NAMES for e in regular(customer, 149.5, every=8, orders=4)]
    monitor = running(changes[name][0], SILENT + returns)
    was_open = {alert.subject for alert in monitor.raises()}
    monitor.change(**changes[name][1])
    assert {alert.subject for alert in monitor.run_until(126) if alert.data.trigger == "order"} >= was_open
    monitor.run_until(210)
    assert monitor.customers.status["at_risk"].all()
    assert not monitor.customers.status["unsent"].any()


def test_raising_the_threshold_lets_someone_marked_silently_earn_a_real_alert(model):
    monitor = InMemoryMonitor(model, regular("ann", 100, every=8), since=121, threshold=0.2)
    assert monitor.stage("ann") == "at_risk"
    assert monitor.change(threshold=0.97) == []
    assert monitor.stage("ann") == "slipping"
    assert [alert.type for alert in monitor.run_until(130, step=0.25)] == [RAISED]


def test_those_whom_only_new_weights_put_over_the_threshold_take_turns(model):
    events = [e for name in NAMES for e in regular(name, 100, every=8)]
    monitor = InMemoryMonitor(with_hazards_scaled(model, 30), events, since=99)
    assert monitor.run_until(109) == []
    assert monitor.change(with_hazards_scaled(model, 0.1)) == []
    times = [parse_iso(alert.time) for alert in monitor.run_until(130, step=0.5)]
    assert len(times) == len(NAMES)
    assert max(times) <= day(109) + SWAP_SPREAD
    assert np.unique(times, return_counts=True)[1].max() <= len(NAMES) / 4


def test_new_weights_send_no_recovered(model):
    monitor = running(model, SILENT)
    assert len(monitor.raises()) >= 5
    assert monitor.change(with_hazards_scaled(model, 30)) == []
    assert {alert.type for alert in monitor.run_until(130)} <= {RAISED}


@pytest.mark.parametrize("rechecked", [True, False], ids=["after the recheck", "before the recheck"])
@pytest.mark.parametrize(("on_day", "factor"), [(103, 1.01), (109, 0.1)], ids=["calm", "waiting for their turn"])
def test_after_a_swap_an_alert_that_a_new_event_earns_is_not_put_off(model, rechecked, on_day, factor):
    monitor = InMemoryMonitor(with_hazards_scaled(model, 30), regular("ann", 100, every=8), since=99, threshold=0.5)
    assert monitor.run_until(on_day) == []
    assert monitor.change(with_hazards_scaled(model, factor), recheck=rechecked) == []
    (alert,) = monitor.deliver(event("ann", on_day + 0.001, "complaint"))
    assert (alert.type, parse_iso(alert.time)) == (RAISED, day(on_day + 0.001) + 1)


def test_a_swap_every_day_puts_off_no_alert_that_silence_earns(model):
    steady, swapped = (InMemoryMonitor(model, SILENT, since=100.1) for _ in range(2))
    steady.run_until(135.1)
    for today in range(101, 136):
        swapped.change(with_hazards_scaled(model, 1), recheck=today % 2)
        swapped.run_until(today + 0.1)
    assert len(steady.alerts) == len(NAMES)
    assert [(a.subject, a.time) for a in swapped.alerts] == [(a.subject, a.time) for a in steady.alerts]

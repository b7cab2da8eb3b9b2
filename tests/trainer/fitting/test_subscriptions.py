import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from churn_core.events.window import Windows
from churn_core.model.card import Architecture
from churn_core.model.snapshot import Snapshot
from churn_core.times import DAY
from tests.harness.events import day, event, log_of, shop
from tests.harness.monitor import Monitor
from tests.harness.subscribers import subscribers
from trainer.evaluation.protocol import outcomes_at
from trainer.fitting import descent
from trainer.fitting.examples import Examples
from trainer.fitting.fit import Recipe, fit


def test_only_the_recurrent_network_finds_the_cause_that_lies_in_the_order_of_events(subscription_model):
    log, cutoff = log_of(subscribers(4000).events), day(330)
    outcomes = outcomes_at(log, cutoff, 30 * DAY, "cancel")
    flat = fit(log, cutoff, Recipe("cancel", 30, Architecture(recurrent=False), device="cpu")).model
    with_memory, without = (
        roc_auc_score(outcomes.churned[outcomes.active], Snapshot.at(model, log, cutoff).risk(cutoff)[outcomes.active])
        for model in (subscription_model, flat)
    )
    assert with_memory >= without + 0.05


def test_traits_count_as_they_stood_at_the_time(subscription_model):
    def subscriber(name, *plans):
        changes = [event(name, at, "profile", traits={"plan": plan}) for at, plan in plans]
        return [event(name, 0, "signup"), event(name, 20, "login"), *changes]

    log = log_of(
        subscriber("basic", (0, "basic")) + subscriber("pro", (0, "pro")) + subscriber("up", (0, "basic"), (25, "pro"))
    )
    before, after = (Snapshot.at(subscription_model, log, day(at)).risk(day(at)) for at in (24, 26))
    assert before[2] == pytest.approx(before[0], abs=1e-6)
    assert after[2] == pytest.approx(after[1], abs=1e-6)
    assert abs(after[0] - after[1]) > 1e-3


def test_a_look_back_window_draws_no_earlier_moment(model):
    examples = Examples(model, Windows.of(log_of(shop(50))), day(150), day(200))
    at = examples.draw(np.random.default_rng(0), 100, 2000).at
    assert day(150) <= at.min() < day(152)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "architecture", [Architecture("lstm", layers=2), Architecture("tanh", seasonal=True)], ids=lambda a: a.label
)
def test_each_cell_trains_and_then_steps_through_redis(settings, monkeypatch, architecture, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    monkeypatch.setattr(descent, "EVENTS_PER_STEP", 500)
    events = shop(100)
    log = log_of(events)
    fitted = fit(log, day(200), Recipe("inactivity", 20, architecture, device=device))
    assert fitted.curves.training[-1] < fitted.curves.training[0]
    monitor = Monitor(settings, fitted.model)
    for start in range(0, len(events), 50):
        monitor.ingest(events[start : start + 50])
    assert monitor.risks(log.customers, 200) == pytest.approx(
        Snapshot.at(fitted.model, log, day(200)).risk(day(200)), abs=1e-4
    )

import pytest
import torch
from sklearn.metrics import roc_auc_score

from churn_core.model.bundle import Bundle
from churn_core.model.card import Architecture
from churn_core.model.scoring import Snapshot
from tests.churn_core.in_memory import InMemoryMonitor
from tests.harness.events import day, event, log_of, shop
from trainer.evaluation.intervals import calibration_error
from trainer.evaluation.later_period import labels_at
from trainer.fitting import descent
from trainer.fitting.fit import Recipe, fit


@pytest.fixture(scope="module")
def unseen_shop():
    return log_of(shop(3000, days=220, seed=9))


@pytest.mark.parametrize("which", ["model", "inactivity_model"])
def test_a_trained_model_ranks_and_calibrates_customers_that_it_never_saw(request, which, unseen_shop):
    model = request.getfixturevalue(which)
    labels = labels_at(unseen_shop, day(170), model.definition, day(220))
    risk = Snapshot.at(model, unseen_shop, day(170)).risk(day(170))[labels.active]
    assert roc_auc_score(labels.churned[labels.active], risk) > 0.85
    assert calibration_error(labels.churned[labels.active], risk) < 0.05


def test_a_seed_repeats_a_fit_whatever_order_the_events_come_in():
    events, recipe = shop(100), Recipe("lapse", 20, seed=3, device="cpu", steps=20)
    first, second = (Bundle.of(fit(log_of(order), day(200), recipe).model, 0) for order in (events, events[::-1]))
    assert first == second


def test_a_model_learns_nothing_from_the_shops_own_mail_or_from_after_its_cutoff():
    events, recipe = shop(100), Recipe("lapse", 20, device="cpu", steps=20)
    mail = [event(f"c{n}", 150, "campaign") for n in range(100)]
    assert fit(log_of(events + mail), day(180), recipe).model.card.vocabulary.types == [
        "order",
        "page_view",
        "complaint",
    ]
    whole, cut = (
        Bundle.of(fit(log, day(180), recipe).model, 0) for log in (log_of(events), log_of(events).before(day(180)))
    )
    assert whole == cut


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "architecture", [Architecture("lstm", layers=2), Architecture("tanh", seasonal=True)], ids=lambda a: a.label
)
def test_each_cell_trains_and_then_steps_through_the_monitor(monkeypatch, architecture, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")
    monkeypatch.setattr(descent, "EVENTS_PER_STEP", 500)
    events = shop(100)
    log = log_of(events)
    fitted = fit(log, day(200), Recipe("inactivity", 20, architecture, device=device, steps=60))
    assert fitted.curves.training[-1] < fitted.curves.training[0]
    monitor = InMemoryMonitor(fitted.model, events, since=-1)
    monitor.run_until(200, step=5)
    assert monitor.risks() == pytest.approx(Snapshot.at(fitted.model, log, day(200)).risk(day(200)), abs=1e-4)

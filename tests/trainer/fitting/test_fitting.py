import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from churn_core.errors import TooLittleHistory
from churn_core.events.window import Windows
from churn_core.model.bundle import Bundle
from churn_core.model.network import BIN_EDGES
from churn_core.model.snapshot import Snapshot
from churn_core.times import DAY
from tests.harness.events import HORIZON_DAYS, day, event, log_of, regular, shop
from trainer.evaluation.intervals import calibration_error
from trainer.evaluation.protocol import outcomes_at
from trainer.fitting.descent import survival_loss
from trainer.fitting.examples import Examples
from trainer.fitting.fit import Recipe, fit
from trainer.fitting.horizon import settle_horizon


def test_a_trained_model_ranks_and_calibrates_customers_that_it_never_saw(model):
    log = log_of(shop(3000, seed=9))
    outcomes = outcomes_at(log, day(170), HORIZON_DAYS * DAY, "inactivity")
    risk = Snapshot.at(model, log, day(170)).risk(day(170))[outcomes.active]
    assert roc_auc_score(outcomes.churned[outcomes.active], risk) > 0.85
    assert calibration_error(outcomes.churned[outcomes.active], risk) < 0.05


def test_with_one_hazard_throughout_the_loss_is_the_exponential_likelihood():
    wait, happened, rate = torch.tensor([0.03, 0.4, 1.0]), torch.tensor([True, True, False]), 2.5
    loss = survival_loss(torch.full((3, len(BIN_EDGES) - 1), np.log(rate)), wait, happened)
    assert loss.item() == pytest.approx((rate * 1.43 - 2 * np.log(rate)) / 3)


def test_an_examples_target_is_the_next_order_censored_at_the_end_of_the_data(model):
    events = [event("a", 0), event("a", 3, "page_view"), event("a", 30), event("visitor", 1, "page_view")]
    moments = Examples(model, Windows.of(log_of(events)), day(0), day(40)).draw(np.random.default_rng(0), 50, 500)
    at = (moments.at - day(0)) / DAY
    assert moments.rows.tolist() == ((at > 3).astype(int) + (at > 30)).tolist()
    assert moments.happened.tolist() == ((at > 10) & (at <= 30)).tolist()
    assert moments.wait * 20 == pytest.approx(np.minimum(np.where(at <= 30, 30, 40) - at, 20))


def buyers(count, last_day, every, orders):
    return log_of([e for n in range(count) for e in regular(f"c{n}", last_day, every, orders)])


def test_the_horizon_is_the_ninetieth_percentile_gap_rounded():
    assert settle_horizon(buyers(40, 280, 28, 11), day(281), "inactivity", None).days == 30


def test_the_horizon_is_shortened_to_what_the_history_supports():
    events = [e for n in range(40) for e in [event(f"c{n}", 0), *regular(f"c{n}", 100, 4, 3)]]
    horizon = settle_horizon(log_of(events), day(101), "inactivity", None)
    assert (horizon.days, "101 days of history" in horizon.why) == (30, True)


@pytest.mark.parametrize(
    ("log", "churn", "given", "message"),
    [
        (buyers(5, 50, 5, 11), "inactivity", None, "5 customers, and training needs at least 30"),
        (buyers(40, 50, 25, 3), "inactivity", None, "cover 51 days.* needs at least 63 days"),
        (buyers(40, 50, 5, 11), "inactivity", 90 * DAY, "horizon of 90 days needs at least 135 days"),
        (buyers(40, 50, 5, 1), "inactivity", None, "Nearly everyone churns"),
        (buyers(40, 50, 5, 11), "cancel", None, "Nearly no one churns"),
    ],
)
def test_too_little_history_says_how_much_is_needed(log, churn, given, message):
    with pytest.raises(TooLittleHistory, match=message):
        settle_horizon(log, day(51), churn, given)


def test_a_seed_repeats_a_fit_whatever_order_the_events_come_in():
    events, recipe = shop(100), Recipe("inactivity", 20, seed=3, device="cpu", steps=20)
    first, second = (Bundle.of(fit(log_of(order), day(200), recipe).model, 0) for order in (events, events[::-1]))
    assert first == second

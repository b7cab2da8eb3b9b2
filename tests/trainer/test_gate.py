import copy

import msgspec
import numpy as np
import pytest
import torch

from churn_core.model.card import Architecture
from tests.harness.events import HORIZON_DAYS, day, log_of, shop
from trainer.fitting.examples import Examples
from trainer.fitting.fit import Recipe, fit
from trainer.gate import HOLDOUT_PERCENT, judge, split_holdout

RECIPE = Recipe("inactivity", HORIZON_DAYS, Architecture(recurrent=False), device="cpu")


@pytest.fixture(scope="module")
def shop_split():
    return split_holdout(log_of(shop(3000, seed=11, prefix="g")))


def altered(model, change, **card):
    model = copy.deepcopy(model)
    model.card = msgspec.structs.replace(model.card, **card)
    with torch.no_grad():
        change(model.network.head[-1])
    return model


def test_the_holdout_is_a_stable_tenth(shop_split):
    held = set(shop_split[1].customers)
    assert 250 < len(held) < 350
    assert set(split_holdout(log_of(shop(500, seed=12, prefix="g")))[1].customers) == {
        customer for customer in held if int(customer[1:]) < 500
    }


def test_a_model_trained_on_shuffled_labels_is_refused(shop_split, monkeypatch):
    draw = Examples.draw

    def shuffled(self, rng, *sizes):
        moments = draw(self, rng, *sizes)
        order = rng.permutation(len(moments.at))
        moments.wait[:], moments.happened[:] = moments.wait[order], moments.happened[order]
        return moments

    monkeypatch.setattr(Examples, "draw", shuffled)
    verdict = judge(fit(shop_split[0], day(200), RECIPE).model, None, *shop_split, day(200))
    assert not verdict.passed
    assert "the baseline's" in verdict.why


@pytest.mark.parametrize(
    ("change", "why"),
    [(lambda layer: layer.bias.fill_(np.nan), "not finite"), (lambda layer: layer.bias.sub_(3), "badly calibrated")],
)
def test_a_broken_model_is_refused(model, shop_split, change, why):
    verdict = judge(altered(model, change), None, *shop_split, day(200))
    assert not verdict.passed
    assert why in verdict.why


@pytest.mark.parametrize(("holdout_percent", "passed"), [(HOLDOUT_PERCENT, False), (0, True)])
def test_a_live_model_is_a_yardstick_only_if_it_never_saw_the_holdout(model, shop_split, holdout_percent, passed):
    live = altered(model, lambda layer: None, holdout_percent=holdout_percent)
    verdict = judge(altered(model, lambda layer: layer.bias.sub_(0.7)), live, *shop_split, day(200))
    assert (verdict.passed, "live model" in verdict.why) == (passed, not passed)


def test_a_good_model_passes_on_small_shops(model):
    live = altered(model, lambda layer: None, holdout_percent=HOLDOUT_PERCENT)
    shops = [split_holdout(log_of(shop(150, seed=seed, prefix=f"s{seed}-"))) for seed in range(10)]
    assert sum(judge(model, live, *split, day(200)).passed for split in shops) >= 9

from importlib.metadata import distribution

import numpy as np
import pytest

from trainer.backtest.methods.btyd import LIKELIHOODS, maximise

# The 2,357-customer CDNOW sample of Peter Fader and Bruce Hardie, and the estimates published for it.
SAMPLE = distribution("lifetimes").locate_file("lifetimes/datasets/cdnow_customers_summary.csv")
PUBLISHED = {
    "bg_nbd": ([0.243, 4.414, 0.793, 2.426], -9582.4),
    "mbg_nbd": ([0.525, 6.183, 0.891, 1.614], -9582.1),
    "pareto_nbd": ([0.553, 10.578, 0.606, 11.668], -9595.0),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_fit_to_cdnow_gives_the_published_parameters(name):
    summary = np.loadtxt(SAMPLE, delimiter=",", skiprows=1, usecols=(1, 2, 3), unpack=True)
    parameters = maximise(LIKELIHOODS[name], *summary)
    assert parameters == pytest.approx(PUBLISHED[name][0], abs=0.005)
    assert LIKELIHOODS[name](parameters, *summary).sum() == pytest.approx(PUBLISHED[name][1], abs=0.1)


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_buyer_of_five_thousand_orders_is_safe_while_buying_and_gone_when_silent(name):
    likelihood, parameters = LIKELIHOODS[name], np.array(PUBLISHED[name][0])
    orders, last, age = np.full(2, 5000.0), np.array([800.0, 700.0]), np.full(2, 800.0)
    risk = np.exp(likelihood(parameters, orders, last, age + 12) - likelihood(parameters, orders, last, age))
    assert risk == pytest.approx([0, 1], abs=0.01)

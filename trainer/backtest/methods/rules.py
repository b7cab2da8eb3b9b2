"""Rules on a customer's own gaps. Whoever has too few gaps is given the whole shop's."""

import numpy as np
from scipy.special import ndtr

from churn_core.arrays import Floats
from churn_core.times import DAY
from trainer.backtest.handmade import LIMIT_USED, REPEAT
from trainer.backtest.methods.classifiers import on_handmade_features
from trainer.backtest.split import CannotFit, Split

LEAST_SPREAD_DAYS = 0.5


def own_gap(split: Split) -> Floats:
    """The share of their limit that the silence has used. A logistic curve makes it a risk, for repeat buyers apart."""
    split.require_orders()
    return on_handmade_features("logistic", split, [LIMIT_USED, REPEAT])


def three_sigma(split: Split) -> Floats:
    silence, mean, spread = _gaps(split, np.ones_like(split.handmade.gaps))
    return (silence > mean + 3 * spread).astype(np.float64)


def cadence(split: Split) -> Floats:
    """The CDF of a normal truncated at zero. A gap after an unusual basket weighs less."""
    amounts = split.handmade.day_amounts
    mean, spread, _ = _moments(split, amounts, np.ones_like(amounts))
    owners = split.handmade.order_days.owners
    unusual = np.abs(amounts - mean[owners]) / np.maximum(spread[owners], 1e-9)
    silence, mean, spread = _gaps(split, np.roll(1 / (1 + unusual), 1))
    below_zero = ndtr(-mean / spread)
    risk: Floats = (ndtr((silence - mean) / spread) - below_zero) / (1 - below_zero)
    return risk


def _moments(split: Split, values: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each customer's weighted mean and spread of a value for each order day, and how many counted."""
    owners, size = split.handmade.order_days.owners, len(split.log.customers)
    weight, total, squares, count = (
        np.bincount(owners, each, size) for each in (weights, weights * values, weights * values**2, weights > 0)
    )
    mean = total / np.maximum(weight, 1e-12)
    return mean, np.sqrt(np.maximum(squares / np.maximum(weight, 1e-12) - mean**2, 0)), count * 1.0


def _gaps(split: Split, weights: Floats) -> tuple[Floats, Floats, Floats]:
    split.require_orders()
    gaps, who = split.handmade.gaps, split.customers
    if not gaps.any():
        raise CannotFit("nobody has ordered on two days")
    mean, spread, count = (each[who] for each in _moments(split, gaps, weights * (gaps > 0)))
    silence = (split.cutoff - split.handmade.order_days.last_before(who, split.now)) / DAY
    spread = np.maximum(np.where(count >= 2, spread, gaps[gaps > 0].std()), LEAST_SPREAD_DAYS)
    return silence, np.where(count >= 1, mean, gaps[gaps > 0].mean()), spread

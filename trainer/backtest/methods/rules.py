"""Rules on a customer's own gaps. Whoever has too few gaps is given the whole shop's."""

import numpy as np
from scipy.special import ndtr

from churn_core.arrays import Floats
from churn_core.times import DAY
from trainer.backtest.exam import CannotFit, Exam

LEAST_SPREAD_DAYS = 0.5


def three_sigma(exam: Exam) -> Floats:
    silence, mean, spread = _gaps(exam, np.ones_like(exam.handmade.gaps))
    return (silence > mean + 3 * spread).astype(np.float64)


def cadence(exam: Exam) -> Floats:
    """The CDF of a normal truncated at zero. A gap after an unusual basket weighs less."""
    amounts = exam.handmade.day_amounts
    mean, spread, _ = _moments(exam, amounts, np.ones_like(amounts))
    owners = exam.handmade.order_days.owners
    unusual = np.abs(amounts - mean[owners]) / np.maximum(spread[owners], 1e-9)
    silence, mean, spread = _gaps(exam, np.roll(1 / (1 + unusual), 1))
    below_zero = ndtr(-mean / spread)
    risk: Floats = (ndtr((silence - mean) / spread) - below_zero) / (1 - below_zero)
    return risk


def _moments(exam: Exam, values: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Each customer's weighted mean and spread of a value for each order day, and how many counted."""
    owners, size = exam.handmade.order_days.owners, len(exam.log.customers)
    weight, total, squares, count = (
        np.bincount(owners, each, size) for each in (weights, weights * values, weights * values**2, weights > 0)
    )
    mean = total / np.maximum(weight, 1e-12)
    return mean, np.sqrt(np.maximum(squares / np.maximum(weight, 1e-12) - mean**2, 0)), count * 1.0


def _gaps(exam: Exam, weights: Floats) -> tuple[Floats, Floats, Floats]:
    exam.require_inactivity()
    gaps, who = exam.handmade.gaps, exam.customers
    if not gaps.any():
        raise CannotFit("nobody has ordered on two days")
    mean, spread, count = (each[who] for each in _moments(exam, gaps, weights * (gaps > 0)))
    silence = (exam.cutoff - exam.handmade.order_days.last_before(who, np.full_like(who, exam.cutoff))) / DAY
    spread = np.maximum(np.where(count >= 2, spread, gaps[gaps > 0].std()), LEAST_SPREAD_DAYS)
    return silence, np.where(count >= 1, mean, gaps[gaps > 0].mean()), spread

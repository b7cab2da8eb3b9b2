"""The test that every model takes: see events before a cutoff, and say who churns in the horizon after."""

from dataclasses import dataclass

import numpy as np

from churn_core.arrays import Floats, Mask
from churn_core.events.log import EventLog
from churn_core.events.rows import CANCEL, ORDER
from churn_core.model.card import Churn
from churn_core.model.facts import facts_of, is_scored
from churn_core.model.window import Windows

CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Outcomes:
    """One entry for each of the log's customers."""

    scored: Mask
    active: Mask
    """Those who can still be saved. Long-gone customers are easy, and would flatter any method."""
    churned: Mask


def outcomes_at(log: EventLog, cutoff: int, horizon: int, churn: Churn) -> Outcomes:
    facts = facts_of(Windows.of(log.before(cutoff)), horizon)
    scored = is_scored(facts, churn)
    rows = log.rows
    within = (rows["time"] >= cutoff) & (rows["time"] < cutoff + horizon)
    happened = np.zeros(len(log.customers), np.bool_)
    happened[log.owners[within & (rows["kind"] == (CANCEL if churn == "cancel" else ORDER))]] = True
    if churn == "cancel":
        return Outcomes(scored, scored, happened)
    return Outcomes(scored, scored & (facts["last_order"] >= cutoff - horizon), ~happened)


def calibration_error(churned: Mask, risk: Floats) -> float:
    """ECE: the mean distance between risk and outcome, over ten bins of equal width."""
    bins = np.minimum((risk * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, weights=risk - churned)).sum() / len(risk))

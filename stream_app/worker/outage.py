"""Telling a hole in the orders feed from a quiet night."""

import math
import warnings

import numpy as np

from churn_core.arrays import Floats, Ints

WEEK_HOURS = 168
USUAL_WEEKS = 4
OUTAGE_RATE = 0.05
"""An outage is taken to let this share of orders through. Rates under about a third look more like one than not."""
EVIDENCE = 15.0
"""The log-likelihood ratio that counts as proof: a stretch that should have had 16 orders, and has none."""


def usual_week(counts: Ints, first_hour: int) -> Floats:
    """The orders to expect in each hour of the week, from USUAL_WEEKS of hourly counts."""
    known = np.where(np.cumsum(counts) > 0, counts, np.nan).reshape(USUAL_WEEKS, WEEK_HOURS)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        # The mean suits a shop with under an order an hour; the median keeps one sale week from counting.
        usual = np.minimum(np.nanmean(known, 0), np.nanquantile(known, 0.5, 0, method="lower") + 1)
    week: Floats = np.roll(np.nan_to_num(usual), first_hour % WEEK_HOURS)
    return week


def gap_end(counts: Ints, first_hour: int, usual: Floats) -> int | None:
    """The hour after the last one that lies in an outage, by Page's CUSUM test on Poisson counts."""
    expected = usual[(first_hour + np.arange(len(counts))) % WEEK_HOURS]
    end, total = None, 0.0
    for hour, step in enumerate((expected * (1 - OUTAGE_RATE) + counts * math.log(OUTAGE_RATE)).tolist()):
        total = min(max(total + step, 0.0), EVIDENCE)
        if total == EVIDENCE and step > 0:
            end = first_hour + hour + 1
    return end

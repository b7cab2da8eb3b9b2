"""Telling a hole in the orders feed from a quiet night, and a partial feed from a slow week.

Both tests are Page's CUSUM. They are run afresh on the counts as they stand, so a gap that has been filled is gone.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np

from churn_core.arrays import Floats, Ints

WEEK_HOURS = 168
USUAL_WEEKS = 4
OUTAGE_RATE = 0.05
"""An outage is taken to let this share of orders through. Rates under about a third look more like one than not."""
EVIDENCE = 15.0
"""The log-likelihood ratio that counts as proof: a stretch that should have had 16 orders, and has none."""

LEAST_DROP, DROP_IN_SPREADS, DAILY_EVIDENCE = 0.36, 5, 8.0
"""Days are tested for a fall in the log of their orders: 0.36 is 30%, but a shop whose days vary needs more."""
LEAST_SPREAD, FEWEST_DAYS = 0.05, 7
PATIENCE_DAYS = (14, 42)
"""A fall that lasts this long is the new normal: from a shop whose days vary much, to a steady one."""
UNREADABLE_SHARE, FEWEST_UNREADABLE = 0.15, 5


class Gap(NamedTuple):
    first_day: int
    end_day: int
    missing_share: float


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


def latest_gap(days: list[int], unreadable: list[int]) -> Gap | None:
    """The latest run of days that lack much of their usual orders, from each day's orders and dead letters."""
    usable, deviations = [True] * len(days), list[float]()
    gap, start, evidence, seen, expected = None, None, 0.0, 0.0, 0.0
    for day, (count, refused) in enumerate(zip(days, unreadable, strict=True)):
        # Days in a gap must not lower what the next weeks are expected to bring.
        weekdays = [days[earlier] for earlier in range(day - 7, -1, -7) if usable[earlier]][:USUAL_WEEKS]
        usual = sum(weekdays) / len(weekdays) if weekdays else count + refused
        if usual < 1:
            continue
        deviation = math.log((count + 0.5) / (usual + 0.5))
        # Four fifths of a normal variable lie within 1.28 of its standard deviations.
        known = sorted(map(abs, deviations))
        spread = max(known[4 * len(known) // 5] / 1.28, LEAST_SPREAD) if len(known) >= FEWEST_DAYS else 1.0
        drop = max(LEAST_DROP, DROP_IN_SPREADS * spread)
        variance = max(spread**2, 1.25 / usual)
        step = (min(-deviation, 1.5 * drop) - drop / 2) * drop / variance
        if refused >= max(UNREADABLE_SHARE * (count + refused), FEWEST_UNREADABLE):
            # Dead letters say what size of fall to look for, and halve the proof needed. They are not proof alone:
            # they may have been sent again, or not be orders at all.
            share = min(refused / usual, 1)
            step = max(step, 2 * (1 - count / usual - share / 2) * share / variance)
        if start is None and step > 0:
            start, seen, expected = day, 0.0, 0.0
        evidence, seen, expected = min(max(evidence + step, 0), DAILY_EVIDENCE), seen + count, expected + usual
        if start is None or evidence < DAILY_EVIDENCE or step <= 0:
            start = start if evidence else None
            deviations += [deviation] * bool(weekdays)
            continue
        gap, length = Gap(start, day + 1, 1 - seen / expected), day + 1 - start
        usable[start : day + 1] = [False] * length
        if length > min(max(3 / spread, PATIENCE_DAYS[0]), PATIENCE_DAYS[1]) and refused < FEWEST_UNREADABLE:
            usable[: day + 1] = [False] * start + [True] * length
            # The shop has shown that it can vary this much.
            gap, start, evidence, deviations = None, None, 0.0, deviations + [deviation] * length
    return gap

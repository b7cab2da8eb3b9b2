"""Choosing the horizon, and checking that the history can support it."""

import math
from dataclasses import dataclass

import numpy as np

from churn_core.arrays import Ints
from churn_core.definitions.base import Definition
from churn_core.errors import TooLittleHistory, UserError
from churn_core.events.feed import start_of
from churn_core.events.log import EventLog
from churn_core.events.rows import CANCEL, ORDER, SIGNUP
from churn_core.times import DAY

MIN_CUSTOMERS = 30
MIN_OUTCOMES = 10
"""Repeat buyers, or cancellations: the fewest that a fit can learn from."""
MIN_HORIZONS = 1.5
"""The history must be at least this many horizons long."""
CHOSEN_HORIZONS = 3
"""A chosen horizon fits the history this many times: to learn on, to validate on and to test on."""
ROUND_DAYS = (1, 2, 3, 5, 7, 10, 14, 21, 30, 45, 60, 90, 120, 150, 180, 270, 365)
CANCEL_DAYS = 30


@dataclass(frozen=True)
class Horizon:
    days: float
    why: str


def order_gaps(log: EventLog) -> tuple[Ints, Ints]:
    """The days between each customer's successive order days, and whose each gap is."""
    orders = log.rows["kind"] == ORDER
    owners, days = np.divmod(np.unique(log.owners[orders] << 20 | log.rows["time"][orders] // DAY), 1 << 20)
    same = owners[1:] == owners[:-1]
    return np.diff(days)[same], owners[1:][same]


def settle_horizon(log: EventLog, until: int, kind: type[Definition], given: int | None) -> Horizon:
    """The horizon to train for. `log` holds only events before `until`."""
    gaps = _require_outcomes(log, kind)
    history_days = (until - start_of(log)) / DAY
    if given is not None:
        if given < DAY:
            raise UserError("The horizon must be at least 1d.")
        _require_history(history_days, MIN_HORIZONS * given / DAY, f"a horizon of {given / DAY:g} days")
        return Horizon(given / DAY, "as given")
    if not kind.waits_for_order:
        wanted, shortest, why = float(CANCEL_DAYS), 7.0, "a month's notice of a cancellation"
    else:
        wanted, shortest = float(np.quantile(gaps, 0.9)), max(float(np.median(gaps)), 7.0)
        why = f"90% of the gaps between a customer's order days are within {wanted:.0f} days"
    nearest = min(ROUND_DAYS, key=lambda days: abs(math.log(days / wanted)))
    least = min(days for days in ROUND_DAYS if days >= min(shortest, nearest))
    _require_history(history_days, CHOSEN_HORIZONS * least, f"the shortest useful horizon, {least} days,")
    supported = max(days for days in ROUND_DAYS if days * CHOSEN_HORIZONS <= history_days)
    if supported < nearest:
        return Horizon(supported, f"{why}, but {history_days:.0f} days of history support no more")
    return Horizon(nearest, why)


def _require_history(have_days: float, need_days: float, purpose: str) -> None:
    if have_days < need_days:
        raise TooLittleHistory(
            f"Too little history: the events cover {math.floor(have_days)} days, "
            f"and {purpose} needs at least {math.ceil(need_days)} days."
        )


def _require_outcomes(log: EventLog, kind: type[Definition]) -> Ints:
    customers = log.customers_with(ORDER) if kind.waits_for_order else log.customers_with(ORDER, SIGNUP)
    if customers < MIN_CUSTOMERS:
        raise TooLittleHistory(
            f"Too little history: there are {customers} customers, and training needs at least "
            f"{MIN_CUSTOMERS}, over three times their usual gap between orders or more."
        )
    gaps, buyers = order_gaps(log)
    if not kind.waits_for_order and (cancelled := log.customers_with(CANCEL)) < MIN_OUTCOMES:
        raise TooLittleHistory(
            f"Nearly no one churns: {cancelled} of {customers:,} subscribers have a `cancel` event, "
            f"and training needs at least {MIN_OUTCOMES}."
        )
    if kind.waits_for_order and (repeaters := len(np.unique(buyers))) < MIN_OUTCOMES:
        raise TooLittleHistory(
            f"Nearly everyone churns, or the history is too short: {repeaters} of {customers:,} customers "
            f"ordered on a second day, and training needs at least {MIN_OUTCOMES} who did."
        )
    return gaps

"""A billing period is a small number: so many months if positive, and so many days if negative."""

import calendar
import re
from datetime import UTC, datetime

import numpy as np

from churn_core.arrays import Ints
from churn_core.compiled import compiled
from churn_core.errors import BadEvent
from churn_core.times import DAY

MONTH_DAYS = 365.25 / 12
LONGEST_DAYS = 3660

_UNITS = {
    unit: size
    for size, units in {
        -1: "d day days daily",
        -7: "w wk week weeks weekly",
        -14: "fortnight fortnightly",
        1: "m mo month months monthly",
        3: "quarter quarters quarterly",
        6: "semiannual semiannually halfyearly",
        12: "y yr year years yearly annual annually",
    }.items()
    for unit in units.split()
}
_PERIOD = re.compile(r"(?:p(?=\d)|every|per)?(\d{1,4})?([a-z]+)")


def read_period(text: str) -> int:
    match = _PERIOD.fullmatch(re.sub(r"[\s_-]+(?=[a-z])|\s", "", text.lower()))
    period = int(match[1] or 1) * _UNITS.get(match[2], 0) if match else 0
    if not period or max(-period, period * MONTH_DAYS) > LONGEST_DAYS:
        raise BadEvent("bad_field", f"period {text!r:.60} is not like 1mo, 3mo, 1y, 2w or 30d, up to ten years")
    return period


def format_period(period: int) -> str:
    if period > 0:
        return f"{period}mo" if period % 12 else f"{period // 12}y"
    return f"{-period}d" if period % 7 else f"{-period // 7}w"


@compiled
def length_of(period: int) -> int:
    return int(period * MONTH_DAYS * DAY) if period > 0 else -int(period) * DAY


def lengths_of(periods: Ints) -> Ints:
    return np.where(periods > 0, (periods * MONTH_DAYS * DAY).astype(np.int64), -periods * DAY)


def next_renewal(billed_at: int, period: int, now: int) -> int:
    """The first renewal after `now`. A subscription billed on the 31st renews on the last day of a shorter month."""
    count = max((now - billed_at) // length_of(period) - 1, 1)
    while (at := _after(billed_at, count * period)) <= now:
        count += 1
    return at


def _after(at: int, period: int) -> int:
    if period < 0:
        return at - period * DAY
    moment = datetime.fromtimestamp(at / 1000, UTC)
    year, month = divmod(12 * moment.year + moment.month - 1 + period, 12)
    day = min(moment.day, calendar.monthrange(year, month + 1)[1])
    return round(moment.replace(year, month + 1, day).timestamp() * 1000)

"""Time is whole milliseconds since the epoch, in UTC, everywhere."""

import re
from datetime import UTC, datetime, tzinfo

import numpy as np

from churn_core.arrays import Ints
from churn_core.errors import UserError

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
NEVER = 0
"""The time of a thing that has not happened. It is earlier than every accepted timestamp."""
FOREVER = 2**52
"""A time later than any timestamp, which is still exact as a Redis score."""

_UNITS = {"s": SECOND, "m": MINUTE, "h": HOUR, "d": DAY, "w": WEEK}


def parse_duration(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a duration: give a number and a unit, such as 90d or 12h")
    duration = round(float(match[1]) * _UNITS[match[2]])
    if not 0 < duration <= 36_500 * DAY:
        raise ValueError(f"{text!r} is out of range: a duration is above zero and at most 100 years")
    return duration


def parse_iso(text: str, zone: tzinfo = UTC) -> int:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
    return round(moment.timestamp() * 1000)


def format_iso(at: int) -> str:
    return (str(np.datetime64(int(at), "ms")) + "Z").replace(".000", "")


def format_times(times: Ints) -> list[str]:
    """Does `format_iso` for many times, and formats each distinct time once."""
    distinct, places = np.unique(times, return_inverse=True)
    texts = [text.removesuffix(".000") + "Z" for text in np.datetime_as_string(distinct.astype("M8[ms]")).tolist()]
    return [texts[place] for place in places.tolist()]


def format_date(at: int) -> str:
    return format_iso(at)[:10]


def days_in_words(days: int) -> str:
    return "1 day" if days == 1 else f"{days} days"


def read_time(text: str | None, flag: str) -> int | None:
    try:
        return None if text is None else parse_iso(text)
    except (ValueError, OverflowError):
        raise UserError(f"{flag} takes a time such as 2026-03-01 or 2026-03-01T09:30:00Z, not {text!r}.") from None


def read_duration(text: str, flag: str) -> int:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UserError(f"{flag}: {error}.") from None

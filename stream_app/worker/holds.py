"""The two guards that hold alerts back by themselves: the outage watch and the breaker."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np

from churn_core.arrays import Floats, Ints
from churn_core.times import DAY, FOREVER, HOUR, NEVER, format_date
from churn_io.clock import wall_clock
from churn_io.store import Store
from churn_io.store.control import Control
from churn_io.store.rates import KEPT
from stream_app.worker.outage import USUAL_WEEKS, WEEK_HOURS, gap_end, latest_gap, usual_week

log = logging.getLogger(__name__)

NIGHTLY_LATENESS = 30 * HOUR
"""How late a nightly batch may run. Orders are allowed this until their own lateness is known."""
CLOSED_SHARE, HOLIDAY_DAYS = 0.75, 5
"""Unless dead letters explain it, a gap this nearly total may be a closed shop, and one this short a holiday."""
LATENESS_DAYS, FEWEST_LATENESS_DAYS = 14, 3

WAVE_FACTOR = 5
SMALLEST_WAVE = 200
USUAL_DAYS = 28
LEARNING_DAYS = 7
FIRST_DAYS_SHARE = 0.1
"""Until the usual number of alerts is known, a wave is this share of all customers in a day."""


class Outage(NamedTuple):
    """Fields of `Holds`."""

    outage_until: int = NEVER
    outage_note: str = ""
    doubt_from: int = NEVER
    doubt_until: int = NEVER
    doubt_share: float = 0.0


def judge_feed(
    orders: Ints, unreadable: Ints, first_hour: int, end_hour: int, clock: int, grace: int, resumed_at: int
) -> Outage:
    """The counts are hourly. Hours before `end_hour` should be complete: it is past the clock if orders are overdue."""
    hours, trusted = end_hour - first_hour, resumed_at // HOUR + 1 - first_hour
    now = clock // HOUR - first_hour
    usual_start = now - 24 - USUAL_WEEKS * WEEK_HOURS
    usual = usual_week(orders[usual_start : now - 24], first_hour + usual_start)
    first = max(hours - WEEK_HOURS, trusted)
    end = gap_end(orders[first:hours], first_hour + first, usual)
    until = min(end * HOUR, clock) + grace if end else NEVER

    # Days end with the clock's hour, so that a batch that has only partly arrived is judged at once.
    last = now + (clock % HOUR > HOUR // 2)
    start = last - (last - int(np.argmax(orders > 0)) - 1) // 24 * 24
    days, refused = (each[start:last].reshape(-1, 24).sum(1) for each in (orders, unreadable))
    gap = latest_gap(days.tolist(), refused.tolist())
    if gap is None or start + 24 * gap.end_day <= trusted:
        return Outage(until)
    began, ended = ((first_hour + max(start + 24 * day, trusted)) * HOUR for day in (gap.first_day, gap.end_day))
    note = f": {gap.missing_share:.0%} are missing since {format_date(began)}"
    # With every order refused, the feed time stands still, and the letters are counted just before the gap.
    letters = int(refused[max(gap.first_day - 1, 0) : gap.end_day].sum())
    if unread := letters > gap.missing_share * (letters + days[gap.first_day : gap.end_day].sum()) / 4:
        note += f", and {letters:,} became dead letters (see `churnwatch dead-letters`)"
    until, closed = max(until, min(ended, clock) + grace), gap.missing_share > CLOSED_SHARE
    if not unread and not closed and gap.end_day - gap.first_day <= HOLIDAY_DAYS:
        return Outage(until, note)
    return Outage(until, note, began, ended, 0.0 if closed and not unread else gap.missing_share)


class OutageWatch:
    def __init__(self, store: Store, grace: int) -> None:
        self._store, self._grace = store, grace
        self._judged: tuple[Any, ...] = ()
        self._usual: Floats = np.zeros(WEEK_HOURS)
        self._noted, self._tidied_on = (0, 0), 0

    def judge(self, control: Control, clock: int, activity: int, offsets_read: int) -> Outage | None:
        """What the holds should be once the clock takes this value. None if nothing new can have changed them."""
        holds, rates = control.holds, self._store.rates
        late = clock // DAY, (activity - control.time.clock) // HOUR
        if clock > control.time.clock != NEVER and late > self._noted:
            rates.note_lateness(clock // DAY, max(activity - control.time.clock, 0))
            self._noted = late
        # While orders are missing, any that arrive may be the missing ones.
        occasion = clock // (HOUR // 2), activity // HOUR, holds.resumed_at, offsets_read * (clock < holds.outage_until)
        if occasion == self._judged:
            return None
        if clock // DAY > self._tidied_on:
            rates.forget_before(clock - KEPT)
            self._tidied_on = clock // DAY
        # Interactions show how late it is while no order does. One late day teaches nothing.
        lateness = rates.lateness(clock // DAY - LATENESS_DAYS)
        allowed = math.ceil(1.15 * lateness[1]) if len(lateness) >= FEWEST_LATENESS_DAYS else NIGHTLY_LATENESS
        first, end = (clock - KEPT) // HOUR, max(clock, min(activity - allowed, clock + KEPT)) // HOUR
        orders, unreadable = rates.hourly("orders", first, end + 1), rates.hourly("unreadable", first, end + 1)
        start = clock // HOUR - USUAL_WEEKS * WEEK_HOURS
        self._usual = usual_week(orders[start - first : clock // HOUR - first], start)
        self._judged = occasion
        outage = judge_feed(orders, unreadable, first, end, clock, self._grace, holds.resumed_at)
        if outage.outage_until > clock and not control.holding["outage"]:
            log.warning("Alerts are held: orders are far below their usual rate%s", outage.outage_note)
        return outage

    def overdue(self, feed: int) -> float:
        """How many orders would usually have come since the feed time, leaving out what a nightly batch holds back."""
        weeks, hours = divmod(max((wall_clock() - NIGHTLY_LATENESS - feed) // HOUR, 0), WEEK_HOURS)
        return float(weeks * self._usual.sum() + np.roll(self._usual, -(feed // HOUR + 1))[:hours].sum())


class Breaker:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._customers = (NEVER, 0)

    def allowance(self, control: Control) -> int:
        """How many more alerts may be raised today before they count as a wave."""
        if control.time.since == NEVER or control.time.clock < control.holds.resumed_at + DAY:
            return FOREVER
        today = control.time.clock // DAY
        first_day = max(today - USUAL_DAYS, control.time.since // DAY)
        raised = self._store.rates.raises(first_day)
        so_far = raised.pop(today, 0)
        # After a hold or an outage of ours, several days' alerts fall due together.
        last_day = max(raised, default=first_day)
        if last_day - first_day >= LEARNING_DAYS:
            daily = WAVE_FACTOR * sum(raised.values()) / (last_day - first_day + 1)
        else:
            if self._customers[0] != today:
                self._customers = today, self._store.customers.census(NEVER).customers
            daily = FIRST_DAYS_SHARE * self._customers[1]
        return max(SMALLEST_WAVE, round(daily * max(today - last_day, 1))) - so_far

"""The two guards that hold alerts back by themselves: the outage watch and the breaker."""

import logging

from churn_core.times import DAY, FOREVER, HOUR, NEVER, format_iso
from churn_io.store import Store
from churn_io.store.control import Control
from churn_io.store.rates import KEPT
from stream_app.worker.outage import USUAL_WEEKS, WEEK_HOURS, gap_end, usual_week

log = logging.getLogger(__name__)

WAVE_FACTOR = 5
SMALLEST_WAVE = 200
USUAL_DAYS = 28
LEARNING_DAYS = 7
FIRST_DAYS_SHARE = 0.1
"""Until the usual number of alerts is known, a wave is this share of all customers in a day."""


class OutageWatch:
    def __init__(self, store: Store, grace: int) -> None:
        self._store, self._grace = store, grace
        self._judged = (0, 0)

    def hold_until(self, control: Control, clock: int, activity: int) -> int:
        """The stream time until which to hold, once the clock takes this value.

        Interactions show how late it is while no order does. The hold never shortens: that orders are
        filling the gap does not mean that all of them are in.
        """
        hour = max(clock, activity) // HOUR
        if control.time.clock == NEVER or self._judged == (clock // HOUR, hour):
            return NEVER
        rates = self._store.rates
        usual_end = control.time.clock // HOUR - 24
        usual_start = usual_end - USUAL_WEEKS * WEEK_HOURS
        usual = usual_week(rates.orders(usual_start, usual_end), usual_start)
        first = max(hour - WEEK_HOURS, control.holds.resumed_at // HOUR + 1)
        end = gap_end(rates.orders(first, hour), first, usual) if first < hour else None
        oldest = (control.time.clock - KEPT) // HOUR
        rates.forget_hours(range(oldest, min((clock - KEPT) // HOUR, oldest + 2 * KEPT // HOUR)))
        self._judged = (clock // HOUR, hour)
        until = min(end * HOUR, clock) + self._grace if end else NEVER
        if until > clock and control.holds.outage_until <= control.time.clock:
            log.warning("The orders feed is far below its usual rate. Alerts are held until %s", format_iso(until))
        return until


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

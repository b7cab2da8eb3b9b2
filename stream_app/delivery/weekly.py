"""When the weekly mail is due, and trying until every copy of it has gone."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from datetime import time as time_of_day

from churn_core.errors import UserError
from churn_core.times import DAY, MINUTE, SECOND
from churn_io.clock import wall_clock
from churn_io.settings import WEEKDAYS, Settings
from churn_io.store import Store
from churn_io.store.services import Problem
from stream_app.delivery.retries import back_off
from stream_app.delivery.sender import problem_name

logger = logging.getLogger(__name__)

NAME = "mail"
NOT_SENT = "The weekly mail has not all been sent."
LOOK_SECONDS = 1
LONGEST_PAUSE = 30 * MINUTE
PULL_SECONDS = 600
"""For this long after a start, the mail waits for `pull` to catch up, so that it lists nobody who has ordered."""

SendWeekly = Callable[[], Awaitable[str]]
"""Sends those of this week's mails that have not gone yet. Raises UserError unless all have."""


def last_due(settings: Settings, now: int) -> datetime:
    """The latest moment at which the mail fell due.

    >>> str(last_due(Settings.only(timezone="Europe/Berlin"), 1_711_951_199_000))  # Monday, 07:59:59
    '2024-03-25 08:00:00+01:00'
    """
    day, at = settings.weekly_at.split()
    local = datetime.fromtimestamp(now / SECOND, settings.timezone)
    date = local.date() - timedelta((local.weekday() - WEEKDAYS.index(day)) % 7)
    due = datetime.combine(date, time_of_day.fromisoformat(at), settings.timezone)
    return due if due <= local else due - timedelta(7)


class WeeklyMail:
    def __init__(self, settings: Settings, turned_on_at: int, send: SendWeekly) -> None:
        self._settings = settings
        self._first_due = turned_on_at - DAY
        """Mail that is turned on later on Monday still goes out that day. Turned on on Wednesday, it waits."""
        self._send = send
        self._addresses: dict[str, str] = {}
        self._awaits_pull = False
        self._retry_at = 0.0
        self.problem: Problem | None = None

    def look(self, store: Store, *, passed_a_test: bool) -> None:
        """An owner whose address is new gets this week's list at once."""
        addresses = store.team.read().addresses
        if passed_a_test or addresses != self._addresses:
            self._retry_at = 0.0
        self._addresses = addresses
        self._awaits_pull = store.control.read().awaits_pull

    async def run(self) -> None:
        started = time.monotonic()
        sent_for = None
        failures = 0
        while True:
            await asyncio.sleep(LOOK_SECONDS)
            due = last_due(self._settings, wall_clock())
            wanted = due, self._addresses
            is_due = wanted != sent_for and due.timestamp() * SECOND >= self._first_due
            waits = time.monotonic() < self._retry_at or (
                self._awaits_pull and time.monotonic() < started + PULL_SECONDS
            )
            if not is_due or waits:
                continue
            try:
                logger.info("%s", await self._send())
            except UserError as error:
                logger.error("%s %s", NOT_SENT, error)
                self.problem = Problem(problem_name(NAME), NOT_SENT, f"{error} It is tried again until it has.")
                failures += 1
                self._retry_at = time.monotonic() + back_off(failures + 2, LONGEST_PAUSE) / SECOND
            else:
                sent_for = wanted
                failures = 0
                self.problem = None

"""Joins the rows of a table of subscriptions that follow one another with no gap, as a renewal is no cancellation."""

from collections.abc import Iterator
from typing import NamedTuple

from churn_core.events.ids import usual_spelling
from churn_core.events.message import Message
from churn_core.times import DAY, HOUR, format_iso
from churn_io.sources.files.line_items import Entry
from churn_io.sources.tables.rows import Row, RowReader
from churn_io.sources.vendors import cancellation_id

_NO_GAP = DAY + HOUR
"""A period may end on its last day, and the next begin on the day after, with a change of the clocks between."""


class _Period(NamedTuple):
    start: int
    end: int | None
    """It is None if the row has no end, or was cancelled, so that nothing can continue it."""
    number: int
    messages: list[Message]
    has_status: bool


class Periods:
    def __init__(self, reader: RowReader) -> None:
        self._reader = reader
        self._by_customer: dict[str, list[_Period]] = {}

    def add(self, number: int, messages: list[Message], row: Row) -> None:
        reader = self._reader
        ended = None if reader.time(row, "cancelled_at") else reader.time(row, "ended_at")
        end = ended if isinstance(ended, int) else None
        period = _Period(reader.instant(messages[0].timestamp), end, number, messages, bool(row.get("status")))
        self._by_customer.setdefault(usual_spelling(str(messages[0].customer_id)), []).append(period)

    def entries(self) -> Iterator[Entry]:
        runs = [run for periods in self._by_customer.values() for run in _runs(periods)]
        renewed = any(len(run) > 1 for run in runs)
        latest_start = max((run[-1].start for run in runs), default=0)
        for run in runs:
            name = run[0].messages[0].subscription_id
            last = run[-1]
            # In a table of periods, one that ends after the last of them began was still running when it was exported.
            running = renewed and not last.has_status and (last.end or 0) > latest_start
            price = None
            for period in run:
                signup, *others = period.messages
                if period is not run[0]:
                    signup.type = "plan_changed"
                    signup.event_id = f"{name} changed {format_iso(period.start)}"
                kept = [signup] if period is run[0] or (signup.amount, signup.period) != price else []
                kept += [each for each in others if each.type != "cancel" or (period is last and not running)]
                price = signup.amount, signup.period
                for message in kept:
                    message.subscription_id = name
                    if message.type == "cancel":
                        message.event_id = cancellation_id(name, self._reader.instant(message.timestamp))
                    yield period.number, message, None


def _runs(periods: list[_Period]) -> list[list[_Period]]:
    runs: list[list[_Period]] = []
    open_runs: list[list[_Period]] = []
    seen = set[tuple[object, ...]]()
    for period in sorted(periods, key=lambda each: each.start):
        if (key := (period.start, period.end, repr(period.messages))) in seen:
            continue
        seen.add(key)
        open_runs = [run for run in open_runs if (run[-1].end or 0) + _NO_GAP >= period.start]
        ending = (run for run in open_runs if run[-1].start < period.start >= (run[-1].end or 0) - _NO_GAP)
        if run := next(ending, None):
            run.append(period)
        else:
            runs.append([period])
            open_runs.append(runs[-1])
    return runs

"""Customers' whole histories: what was known about anyone at any moment, and what they did next."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from churn_core.arrays import Ints, Structs
from churn_core.definitions.base import Definition
from churn_core.events.facts import FACTS, facts_after_each_row
from churn_core.events.log import EventLog
from churn_core.events.rows import ORDER, ends_all_subscriptions
from churn_core.events.window import Windows
from churn_core.times import FOREVER, NEVER
from trainer.evaluation.timeline import Timeline


class Silences(NamedTuple):
    """One for each order: whose it is, their facts just after it, and when their next order came."""

    owners: Ints
    facts: Structs
    ends: Ints


class Histories:
    def __init__(self, log: EventLog) -> None:
        # Through a window, so that a later copy of an old event does not count.
        windows = Windows.of(log, evict=False)
        self.windows = windows = windows.where(~windows.rows["ignored"])
        self.facts = facts_after_each_row(windows)
        """As they stood just after each of the windows' rows."""
        owners, times = windows.owners, windows.rows["time"]
        self._rows = Timeline(owners, times)
        self.orders, self.cancels = (
            Timeline(owners[chosen], times[chosen])
            for chosen in (windows.rows["kind"] == ORDER, ends_all_subscriptions(windows.rows))
        )

    @cached_property
    def silences(self) -> Silences:
        owners, times = self.orders.owners, self.orders.times
        ends = np.where(np.append(owners[1:], -1) == owners, np.append(times[1:], FOREVER), FOREVER)
        return Silences(owners, self.facts[self.windows.rows["kind"] == ORDER], ends)

    def facts_at(self, owners: Ints, at: Ints) -> Structs:
        """From the events before each moment."""
        facts, known = np.zeros(len(owners), FACTS), self._rows.last_before(owners, at) != NEVER
        facts[known] = self.facts.take(self._rows.rank(owners, at)[known] - 1)
        return facts

    def next_outcome(self, definition: Definition, owners: Ints, at: Ints) -> Ints:
        """When each customer next orders, or cancels, from each moment on. FOREVER if they never do."""
        return (self.orders if definition.waits_for_order else self.cancels).first_from(owners, at)

"""The features that an analyst would build, for any customer at any moment."""

import numpy as np

from churn_core.arrays import Floats, Ints, Mask
from churn_core.events.log import EventLog
from churn_core.events.rows import CANCEL, ORDER, SIGNUP, TRAIT, trait_code, type_code, value_code
from churn_core.events.window import Windows
from churn_core.model.card import Churn
from churn_core.times import DAY, NEVER
from trainer.evaluation.timeline import Timeline
from trainer.fitting.vocabulary import vocabulary_of

SPANS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 8)
"""In horizons."""
RECENCY = 0
CORE = 14
"""The first columns are few and well-behaved enough for a survival regression."""


class Handmade:
    def __init__(self, log: EventLog, horizon: int, churn: Churn) -> None:
        self._horizon, self._churn = horizon, churn
        windows = Windows.of(log, evict=False)
        windows = windows.where(~windows.rows["ignored"])
        rows = self._rows = windows.rows
        self._owners = windows.owners
        self._vocabulary = vocabulary_of(log)
        self._orders, self._cancels = (self._timeline(rows["kind"] == kind) for kind in (ORDER, CANCEL))
        self._starts = self._timeline((rows["kind"] == ORDER) | (rows["kind"] == SIGNUP))
        orders = self._orders
        new_day = (np.diff(orders.times // DAY, prepend=-1) != 0) | (np.diff(orders.owners, prepend=-1) != 0)
        self.order_days = days = Timeline(orders.owners[new_day], orders.times[new_day])
        self.gaps: Floats = np.diff(days.times // DAY, prepend=0) * (np.diff(days.owners, prepend=-1) == 0) * 1.0
        """The days since the customer's order day before; zero for their first."""
        self._amounts, self._quantities = (rows[field][rows["kind"] == ORDER] for field in ("amount", "quantity"))
        self.day_amounts: Floats = np.bincount(np.cumsum(new_day) - 1, self._amounts).astype(np.float64)

    def scored(self, owners: Ints, at: Ints) -> Mask:
        if self._churn == "cancel":
            return self._starts.last_before(owners, at) > self._cancels.last_before(owners, at)
        bought: Mask = self._orders.last_before(owners, at) != NEVER
        return bought

    def outcome(self, owners: Ints, at: Ints) -> Ints:
        return (self._cancels if self._churn == "cancel" else self._orders).first_from(owners, at)

    def at(self, owners: Ints, moment: Ints | int) -> Floats:
        at, days, orders = np.broadcast_to(moment, owners.shape), self.order_days, self._orders
        ever, spans = np.zeros_like(at), [at - int(span * self._horizon) for span in SPANS]
        tenure = (at - self._starts.first_from(owners, ever)) / DAY
        recency = np.minimum((at - orders.last_before(owners, at)) / DAY, tenure)
        count, spend = days.count(owners, ever, at), orders.total(self._amounts, owners, ever, at)
        gap_count = np.maximum(count - 1, 1)
        mean_gap = np.where(count > 1, days.total(self.gaps, owners, ever, at) / gap_count, tenure)
        spread = np.sqrt(np.maximum(days.total(self.gaps**2, owners, ever, at) / gap_count - mean_gap**2, 0))
        cancelled = self._cancels.last_before(owners, at) >= self._starts.last_before(owners, at)
        columns = [recency, count, tenure, spend / np.maximum(count, 1), mean_gap, recency / (mean_gap + 1), cancelled]
        columns += [days.count(owners, since, at) for since in spans]
        columns += [orders.total(self._amounts, owners, since, at) for since in spans]
        columns += [days.latest(values, owners, at) for values in (self.gaps, self.day_amounts)]
        columns += [spend, spread, spread / (mean_gap + 1), 30 * count / (tenure + 1), tenure - recency]
        columns += [orders.count(owners, ever, at), orders.total(self._quantities, owners, ever, at)]
        for name in self._vocabulary.types[1:]:
            events = self._timeline(self._rows["name"] == type_code(name))
            columns += [events.count(owners, since, at) for since in (spans[1], spans[3], ever)]
            columns.append(np.minimum(at - events.last_before(owners, at), 8 * self._horizon) / DAY)
        for trait in self._vocabulary.traits:
            theirs = (self._rows["kind"] == TRAIT) & (self._rows["name"] == trait_code(trait.name))
            value = self._timeline(theirs).latest(
                self._rows["amount" if trait.knots else "quantity"][theirs], owners, at
            )
            columns += [np.abs(value) == value_code(name) for name in trait.categories] or [value]
        table = np.stack(columns, 1).astype(np.float32)
        logs: Floats = np.sign(table) * np.log1p(np.abs(table))
        return logs

    def _timeline(self, marked: Mask) -> Timeline:
        """The rows are in a timeline's order already, so values picked by the same mask line up with it."""
        return Timeline(self._owners[marked], self._rows["time"][marked])

"""Customers as they stood at some moment, ready to be scored then or after any further silence."""

from dataclasses import dataclass

import numpy as np

from churn_core.arrays import Floats, Ints, Mask, Structs
from churn_core.events.facts import facts_of, is_scored
from churn_core.events.log import EventLog
from churn_core.events.window import Windows
from churn_core.model.scoring import Model


@dataclass(frozen=True)
class Snapshot:
    model: Model
    facts: Structs
    states: Floats

    @staticmethod
    def of(model: Model, windows: Windows) -> "Snapshot":
        return Snapshot(model, facts_of(windows, model.card.horizon), model.states_of(windows))

    @staticmethod
    def at(model: Model, log: EventLog, at: int) -> "Snapshot":
        return Snapshot.of(model, Windows.of(log.before(at)))

    def take(self, chosen: Ints) -> "Snapshot":
        return Snapshot(self.model, self.facts.take(chosen), self.states[chosen])

    @property
    def scored(self) -> Mask:
        return is_scored(self.facts, self.model.card.churn)

    def risk(self, at: Ints | int, chosen: Ints | slice = slice(None)) -> Floats:
        last_row = self.facts["last_row"][chosen]
        return self.model.risk(self.states[chosen], last_row, np.broadcast_to(at, last_row.shape))

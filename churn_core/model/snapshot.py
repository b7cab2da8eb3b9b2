"""Customers as they stood at some moment, ready to be scored then or after any further silence."""

from dataclasses import dataclass

import numpy as np

from churn_core.arrays import Floats, Ints, Mask, Structs
from churn_core.events.facts import facts_of
from churn_core.events.log import EventLog
from churn_core.events.window import Windows
from churn_core.model.card import BIN_EDGES
from churn_core.model.renewals import assumed_risk, trust_in_network
from churn_core.model.scoring import BIN_WIDTHS, Model


@dataclass(frozen=True)
class Snapshot:
    model: Model
    facts: Structs
    states: Floats

    @staticmethod
    def of(model: Model, windows: Windows) -> "Snapshot":
        return Snapshot(model, facts_of(windows), model.states_of(windows))

    @staticmethod
    def at(model: Model, log: EventLog, at: int) -> "Snapshot":
        return Snapshot.of(model, Windows.of(log.before(at)))

    def take(self, chosen: Ints) -> "Snapshot":
        return Snapshot(self.model, self.facts.take(chosen), self.states[chosen])

    @property
    def scored(self) -> Mask:
        return self.model.definition.has_risk(self.facts)

    def risk(self, at: Ints | int, chosen: Ints | None = None) -> Floats:
        """Everyone's risk, or that of the chosen, at one time or each at their own."""
        hazards, units_left = self.hazards(at, chosen)
        return self.model.definition.risk(np.exp(-(hazards @ BIN_WIDTHS) * units_left))

    def survival(self, at: Ints | int, shares: Floats) -> Floats:
        """The chance of no outcome until each customer's own share of the time from `at` to their deadline."""
        hazards, units_left = self.hazards(at)
        survival: Floats = np.exp(
            -(hazards * (shares[:, None] - BIN_EDGES[:-1]).clip(0, BIN_WIDTHS)).sum(1) * units_left
        )
        return survival

    def hazards(self, at: Ints | int, chosen: Ints | None = None) -> tuple[Floats, Floats]:
        """The hazard per unit in each bin, and how many units are left until each deadline."""
        facts, definition = self.facts if chosen is None else self.facts.take(chosen), self.model.definition
        now = np.zeros(len(facts), np.int64) + at
        hazards = self.model.hazards(self.states, np.arange(len(facts)) if chosen is None else chosen, facts, now)
        units_left = (definition.deadline(facts, now) - now) / definition.hazard_unit(facts)
        trust = trust_in_network(self.model.card, facts, now)
        if len(unsure := np.flatnonzero((trust < 1) & (units_left > 0))):
            # The hazards are scaled, and not the risk alone, so that the survival curve still ends at the risk.
            hazards[unsure] += 1e-9
            total = hazards[unsure] @ BIN_WIDTHS * units_left[unsure]
            assumed = assumed_risk(self.model.card, facts.take(unsure), now[unsure])
            risk = assumed + trust[unsure] * (definition.risk(np.exp(-total)) - assumed)
            hazards[unsure] *= (-np.log(definition.risk(risk).clip(1e-9, 1)) / total)[:, None]
        return hazards, units_left

"""A test by time: models fitted before a cutoff are judged on the period after it.

That is where a network can fail unseen. It may learn the calendar from the customers' shared past, which helps on
any other customer of the same period, and misleads about the next.
"""

import numpy as np
from scipy.optimize import brentq

from churn_core.arrays import Floats, Ints, Mask
from churn_core.definitions.base import Definition
from churn_core.events.log import EventLog
from churn_core.events.window import Windows
from churn_core.model.scoring import Model, Snapshot
from churn_core.times import DAY
from trainer.evaluation.protocol import labels_at


class LaterPeriod:
    """Everyone who could be kept at the cutoff, watched until their deadline or the period's end."""

    def __init__(self, log: EventLog, cutoff: int, end: int, definition: Definition) -> None:
        self.log, self.cutoff, self.end, self.definition = log, cutoff, end, definition
        labels = labels_at(log, cutoff, definition, end)
        self.owners: Ints = np.flatnonzero(labels.keepable)
        self.churned: Mask = labels.churned[self.owners]
        self._facts, self._watched = labels.facts.take(self.owners), labels.watched[self.owners]
        self._windows = Windows.of(log.before(cutoff)).take(self.owners)

    def one_before(self) -> "LaterPeriod":
        return LaterPeriod(self.log, 2 * self.cutoff - self.end, self.cutoff, self.definition)

    def risk(self, model: Model) -> Floats:
        """The chance of churn in as much of each customer's time as was watched."""
        return self.definition.risk(Snapshot.of(model, self._windows).survival(self.cutoff, self._watched))

    def flat_risk(self) -> Floats:
        """The risks if everyone had one hazard, set to give this period's churn rate. It needs both outcomes.

        Under `lapse` they differ, and rank customers well, since some have less time left than others.
        """
        facts, now = self._facts, np.full(len(self._facts), self.cutoff)
        units = self._watched * (self.definition.deadline(facts, now) - now) / self.definition.hazard_unit(facts)

        def risk(log_hazard: float) -> Floats:
            return self.definition.risk(np.exp(-np.exp(log_hazard) * units))

        return risk(brentq(lambda log_hazard: risk(log_hazard).mean() - self.churned.mean(), -30, 30))

    def simple_features(self) -> Floats:
        """Recency, frequency and the days watched."""
        facts, now = self._facts, np.full(len(self._facts), self.cutoff)
        recency = now - np.maximum(facts["last_order"], facts["last_signup"])
        watched = np.minimum(self.definition.deadline(facts, now), self.end) - now
        features: Floats = np.log1p(np.stack([recency / DAY, facts["order_days"], watched / DAY], 1))
        return features

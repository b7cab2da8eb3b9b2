"""The test that every model takes: see the events before a cutoff, and say who churns by their deadline."""

from dataclasses import dataclass

import numpy as np

from churn_core.arrays import Floats, Mask, Structs
from churn_core.definitions.base import Definition
from churn_core.events.log import EventLog
from churn_core.times import DAY
from trainer.evaluation.histories import Histories


@dataclass(frozen=True)
class Labels:
    """One entry for each of the log's customers."""

    facts: Structs
    """As of the cutoff."""
    scored: Mask
    keepable: Mask
    """Those who could still be kept. Long-gone customers are easy, and would flatter any method."""
    watched: Floats
    """The share of the time until their deadline that lies inside the log."""
    churned: Mask
    """As far as they were watched."""
    settled: Mask
    """Whether the deadline lies inside the log, give or take its last day."""

    @property
    def active(self) -> Mask:
        """Whom accuracy is measured on."""
        return self.keepable & self.settled


def labels_at(log: EventLog, cutoff: int, definition: Definition, end: int) -> Labels:
    """The log is complete before `end`."""
    histories, everyone = Histories(log.before(end)), np.arange(len(log.customers))
    now = np.full_like(everyone, cutoff)
    facts, deadline, _, churned = histories.fates(definition, everyone, now)
    return Labels(
        facts,
        definition.has_risk(facts),
        definition.can_be_kept(facts, now),
        np.minimum((end - now) / np.maximum(deadline - now, 1), 1),
        churned,
        deadline <= end + DAY,
    )

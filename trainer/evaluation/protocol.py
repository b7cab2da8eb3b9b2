"""The test that every model takes: see events before a cutoff, and say who churns in the horizon after."""

from dataclasses import dataclass

from churn_core.arrays import Mask, Structs
from churn_core.events.facts import facts_of, is_active, is_scored
from churn_core.events.log import EventLog
from churn_core.events.window import Windows
from churn_core.model.card import Churn


@dataclass(frozen=True)
class Outcomes:
    """One entry for each of the log's customers."""

    facts: Structs
    """As of the cutoff."""
    scored: Mask
    active: Mask
    """Those who can still be saved. Long-gone customers are easy, and would flatter any method."""
    churned: Mask


def outcomes_at(log: EventLog, cutoff: int, horizon: int, churn: Churn) -> Outcomes:
    facts = facts_of(Windows.of(log.before(cutoff)), horizon)
    scored = is_scored(facts, churn)
    # Through a window, so that a later copy of an old event is no outcome.
    later = facts_of(Windows.of(log.before(cutoff + horizon)), horizon)
    churned = later["last_cancel"] >= cutoff if churn == "cancel" else later["last_order"] < cutoff
    return Outcomes(facts, scored, is_active(facts, churn, cutoff - horizon), churned)

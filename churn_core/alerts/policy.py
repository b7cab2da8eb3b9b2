"""The alert policy: one pure function, which the worker runs and the backtest replays."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from churn_core.arrays import Floats, Ints, Mask, Structs
from churn_core.events.facts import is_cancelled, is_scored
from churn_core.model.card import Card, Churn
from churn_core.times import FOREVER, NEVER

QUIET_HORIZONS = 0.25
RECOVERY = 0.8
"""An alert clears when risk falls below this share of the threshold."""

STATUS = np.dtype(
    [
        ("at_risk", "?"),
        ("overdue", "?"),  # raised for the wait alone, so a low risk does not clear it
        ("silent", "?"),  # raised before monitoring began: no alert went out, and no clear will
        ("held_out", "?"),  # the last raise went to the hold-out topic, so its clear will
        ("sequence", "<u4"),  # alerts sent so far, clears included
        ("raised_at", "<i8"),  # when the last raise was sent
        ("last_order", "<i8"),  # as known when last raised
        ("not_before", "<i8"),  # a raise that a model swap has put off
    ]
)


class Action(IntEnum):
    NONE = 0
    RAISE = 1
    RAISE_OVERDUE = 2
    CLEAR_ORDER = 3
    CLEAR_CANCEL = 4
    CLEAR_RECOVERED = 5


def is_raise(actions: Ints) -> Mask:
    raised: Mask = (actions == Action.RAISE.value) | (actions == Action.RAISE_OVERDUE.value)
    return raised


@dataclass(frozen=True)
class Policy:
    churn: Churn
    horizon: int
    threshold: float
    high_spend: float

    @staticmethod
    def of(card: Card, threshold: float | None = None) -> "Policy":
        return Policy(card.churn, card.horizon, threshold or card.threshold, card.high_spend)

    @property
    def quiet(self) -> int:
        return int(QUIET_HORIZONS * self.horizon) if self.churn == "inactivity" else 0

    def decide(self, status: Structs, facts: Structs, risk: Floats, now: Ints) -> Ints:
        """What to do about each customer. The arguments broadcast, so one call can look ahead."""
        may_raise = ~status["at_risk"] & (now >= self.earliest_raise(status, facts))
        recovered = status["at_risk"] & ~status["overdue"] & (risk < RECOVERY * self.threshold)
        actions = np.where(may_raise & (now >= self.overdue_at(facts)), Action.RAISE_OVERDUE.value, 0)
        actions = np.where(may_raise & (risk >= self.threshold), Action.RAISE.value, actions)
        actions = np.where(recovered, Action.CLEAR_RECOVERED.value, actions)
        settled = self.settled(status, facts)
        return np.where(settled, settled, actions)

    def settled(self, status: Structs, facts: Structs) -> Ints:
        """The clears that need no risk."""
        ordered = np.where(facts["last_order"] > status["last_order"], Action.CLEAR_ORDER.value, 0)
        actions: Ints = status["at_risk"] * np.where(is_cancelled(facts), Action.CLEAR_CANCEL.value, ordered)
        return actions

    def earliest_raise(self, status: Structs, facts: Structs) -> Ints:
        cooled = np.where(status["raised_at"] == NEVER, NEVER, status["raised_at"] + self.horizon)
        earliest = np.maximum(np.maximum(facts["last_order"] + self.quiet, cooled), status["not_before"])
        return np.where(is_scored(facts, self.churn) & ~is_cancelled(facts), earliest, FOREVER)

    def overdue_at(self, facts: Structs) -> Ints:
        watched = self.churn == "inactivity" and self.high_spend > 0
        valued = watched & (facts["usual_spend"] >= self.high_spend)
        return np.where(valued, facts["last_order"] + self.horizon, FOREVER)


def after(status: Structs, actions: Ints, facts: Structs, now: Ints, silently: Mask) -> Structs:
    """The statuses once the actions are taken. `silently` marks the raises that are not sent."""
    status = status.copy()
    raised, acted = is_raise(actions), actions != Action.NONE.value
    sent = acted & ~np.where(raised, silently, status["silent"])
    status["sequence"] += sent
    status["raised_at"] = np.where(raised & sent, now, status["raised_at"])
    status["last_order"] = np.where(raised, facts["last_order"], status["last_order"])
    status["at_risk"][acted] = raised[acted]
    status["overdue"][acted] = actions[acted] == Action.RAISE_OVERDUE.value
    status["silent"][acted] = (raised & silently)[acted]
    status["not_before"][acted] = NEVER
    return status

"""What a decision depends on, besides the customer's own record."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from churn_core.alerts.policy import Policy
from churn_core.arrays import Mask
from churn_core.errors import UserError
from churn_core.model.scoring import Model
from churn_core.shares import stable_fractions
from churn_core.times import NEVER


@dataclass(frozen=True)
class Context:
    group: str
    model: Model | None = None
    epoch: int = 0
    threshold: float | None = None
    clock: int = NEVER
    """Every order before this instant has been read."""
    since: int = NEVER
    """When monitoring began, in stream time. Until it has, nothing is decided."""
    room: int = 0
    """How many alerts may be raised at once. Zero while they are held."""
    dormant_after: int | None = None
    holdout_share: float = 0.0

    def held_out(self, customers: list[str]) -> Mask:
        """Salted apart from the gate's hold-out, so that the two are unrelated."""
        if not self.holdout_share:
            return np.zeros(len(customers), np.bool_)
        return stable_fractions(customers, "alerts") < self.holdout_share

    @cached_property
    def policy(self) -> Policy:
        return Policy.of(self.require_model().card, self.threshold)

    def require_model(self) -> Model:
        if self.model is None:
            raise UserError("There is no model yet, so nobody has a risk. `churnwatch status` says what is missing.")
        return self.model

    @property
    def monitoring(self) -> bool:
        return self.model is not None and self.since != NEVER

"""Everything about a model except its weights. It can be read without importing torch."""

from typing import Literal

import msgspec

from churn_core.events.rows import value_code
from churn_core.times import DAY

BUNDLE_FORMAT = 1

Churn = Literal["inactivity", "cancel"]
Cell = Literal["gru", "lstm", "tanh"]


class Architecture(msgspec.Struct, frozen=True):
    cell: Cell = "gru"
    units: int = 32
    layers: int = 1
    recurrent: bool = True
    attention: bool = True
    running_features: bool = True
    seasonal: bool = False

    @property
    def label(self) -> str:
        core = f"attention-{self.cell}" if self.attention else self.cell
        return (core if self.recurrent else "no-recurrence") + ("+season" if self.seasonal else "")


class Trait(msgspec.Struct, frozen=True):
    """A trait is numeric, with `knots` at its quantiles, or else one of `categories`."""

    name: str
    knots: list[float] = []
    categories: list[str] = []
    """The commonest first."""

    @property
    def usual(self) -> float:
        """A typical value, as a state holds it."""
        return self.knots[len(self.knots) // 2] if self.knots else value_code(self.categories[0])


class Vocabulary(msgspec.Struct, frozen=True):
    """The event types and traits that a model knows. It passes over any other."""

    types: list[str]
    traits: list[Trait] = []


class Card(msgspec.Struct, frozen=True, kw_only=True):
    format: int = BUNDLE_FORMAT
    version: str = ""
    churn: Churn
    horizon_days: float
    architecture: Architecture
    vocabulary: Vocabulary
    threshold: float = 1.0
    """What `auto` stands for."""
    high_spend: float = 0.0
    """The usual spend at which the top fifth of customers begins; zero where there are no amounts."""
    risk_percentiles: list[float] = []
    """The 1st to the 99th, among active customers at the end of training."""
    trained_until: str = ""
    holdout_percent: int = 0
    """The share of customers that the fit never saw."""
    metrics: dict[str, float] = {}

    @property
    def horizon(self) -> int:
        return round(self.horizon_days * DAY)

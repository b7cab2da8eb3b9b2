"""Choosing the definition of churn that applies to a shop."""

from typing import NamedTuple

from churn_core.definitions import definition_named
from churn_core.definitions.base import Definition
from churn_core.definitions.cancel import Cancel
from churn_core.definitions.inactivity import Inactivity
from churn_core.definitions.lapse import Lapse
from churn_core.events.log import EventLog
from churn_core.events.rows import CANCEL

FEWEST_CANCELLED = 10


class Choice(NamedTuple):
    kind: type[Definition]
    why: str

    def __str__(self) -> str:
        return f"Churn is `{self.kind.name()}`: {self.why}."


def choose_definition(log: EventLog, *, given: str | None, live: str | None = None, horizon_given: bool) -> Choice:
    if given:
        return Choice(definition_named(given), "as given")
    if live:
        return Choice(definition_named(live), "as in the live model")
    if horizon_given:
        return Choice(Inactivity, 'a horizon was given, which asks for "no order in that many days"')
    if (cancelled := log.customers_with(CANCEL)) >= FEWEST_CANCELLED:
        return Choice(Cancel, f"{cancelled:,} customers have cancelled")
    return Choice(Lapse, "the default for a shop, where each customer is judged by their own rhythm")

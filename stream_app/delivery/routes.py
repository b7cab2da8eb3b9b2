"""Which alerts a destination is sent."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from churn_core.alerts.alert import RAISED, Alert
from churn_core.errors import UserError
from churn_core.people import Details

STAGES = "at_risk", "lapsed", "active"
"""Customers become `new` or `slipping` with no alert, so a route for those stages would miss nearly everyone."""

Choice = str | list[str]


class Route(msgspec.Struct, forbid_unknown_fields=True):
    to: Choice
    stage: Choice | None = None
    owner: Choice | None = None
    segment: dict[str, Choice] = {}
    min_value: float = float("-inf")
    below_value: float = float("inf")

    def matches(self, alert: Alert) -> bool:
        # The alerts of version 0.1 have no stage.
        stage = alert.data.stage or ("at_risk" if alert.type == RAISED else None)
        return self.fits(alert.data, stage, alert.data.value_at_risk)

    def fits(self, details: Details, stage: str | None, value_at_risk: float) -> bool:
        segments = {name.casefold(): value for name, value in details.segments.items()}
        return (
            _among(stage, self.stage)
            and _among(details.owner, self.owner)
            and all(_among(segments.get(name.casefold()), choice) for name, choice in self.segment.items())
            and self.min_value <= value_at_risk < self.below_value
        )


class Routes:
    """The routes that lead to one destination."""

    def __init__(self, routes: Sequence[Route], destination: str) -> None:
        self._routes = [route for route in routes if destination in _listed(route.to)]

    def __iter__(self) -> Iterator[Route]:
        return iter(self._routes)

    @property
    def are_by_owner(self) -> bool:
        """Whether the destination is sent only some owners' customers. It is then theirs, and not an operator's."""
        return bool(self._routes) and all(route.owner is not None for route in self._routes)

    def wants(self, alert: Alert) -> bool:
        """Only a route that names a stage can want a clear. The queue also sends every clear where its raise went."""
        if alert.type == RAISED:
            return not self._routes or any(route.matches(alert) for route in self._routes)
        is_news = alert.data.trigger not in ("merged", "undone")
        return is_news and any(route.stage and route.matches(alert) for route in self._routes)


def read_routes(given: Sequence[Mapping[str, Any]], destinations: Collection[str] | None = None) -> list[Route]:
    """Give `destinations` to check that each route leads to one. Only `deliver` is sure to know them all."""
    routes = []
    for number, each in enumerate(given, 1):
        try:
            routes.append(_checked(each, destinations))
        except (ValueError, msgspec.ValidationError) as error:
            raise UserError(f"Route {number}: {error}") from None
    return routes


def _checked(given: Mapping[str, Any], destinations: Collection[str] | None) -> Route:
    require_known(given, Route.__struct_fields__, "part of a route")
    route = msgspec.convert(given, Route)
    if [] in (route.to, route.stage, route.owner, *route.segment.values()):
        raise ValueError("an empty list matches nothing.")
    if not route.min_value < route.below_value:
        raise ValueError("min_value must be less than below_value.")
    if destinations is not None:
        require_known(_listed(route.to), destinations, "a destination that is set up")
    require_known(_listed(STAGES[0] if route.stage is None else route.stage), STAGES, "a stage that alerts announce")
    return route


def require_known(names: Collection[str], known: Collection[str], what: str) -> None:
    for name in (name for name in names if name not in known):
        close = difflib.get_close_matches(name, list(known), 1)
        advice = f"Did you mean {close[0]}?" if close else f"The choices are: {', '.join(known)}."
        raise ValueError(f"{name!r} is not {what}. {advice}")


def _listed(choice: Choice) -> list[str]:
    return [choice] if isinstance(choice, str) else choice


def _among(value: str | None, choice: Choice | None) -> bool:
    return choice is None or (value or "").strip().casefold() in (each.strip().casefold() for each in _listed(choice))

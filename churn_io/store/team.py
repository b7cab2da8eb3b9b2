"""What people type into the console that is about no customer: campaigns' costs, and how the team is set up."""

from collections.abc import Mapping

import msgspec

from churn_io.store.connection import Connection
from churn_io.store.keys import Keys

USUAL_LOST_REASONS = ("Price", "Went to a competitor", "Product or service", "No longer needs it", "Closed", "Other")


class TeamChoices(msgspec.Struct):
    addresses: dict[str, str] = {}
    """Where each owner's weekly list is sent, by the owner's name."""
    lost_reasons: tuple[str, ...] = USUAL_LOST_REASONS


class StoredTeam:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._client = redis.client
        self._key = keys.team

    def read(self) -> TeamChoices:
        return msgspec.json.decode(self._client.get(self._key) or b"{}", type=TeamChoices)

    def put(self, choices: TeamChoices, *, only_if_missing: bool = False) -> None:
        self._client.set(self._key, msgspec.json.encode(choices), nx=only_if_missing)


class Costs:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._client = redis.client
        self._key = keys.costs

    def read(self) -> dict[str, float]:
        return {name.decode(): float(cost) for name, cost in self._client.hgetall(self._key).items()}

    def put(self, costs: Mapping[str, float]) -> None:
        """A cost is taken away by making it zero, so that `rebuild` does not bring back the checkpoint's."""
        if costs:
            self._client.hset(self._key, mapping=dict(costs))

"""What the team says that each campaign cost."""

from collections.abc import Mapping

from churn_io.store.connection import Connection
from churn_io.store.keys import Keys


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

"""The customers whom a team may work on, a list for each stage, by their value."""

import heapq
from collections.abc import Iterator

from churn_core.alerts.scores import AT_RISK, LAPSED, SLIPPING
from churn_io.store.connection import Connection
from churn_io.store.keys import Keys

TABLES = {AT_RISK: "listed", SLIPPING: "slipping", LAPSED: "lapsed"}
"""Each list's key in a shard."""


class Lists:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis, self._shards = redis, keys.shards

    def count(self, stage: int) -> int:
        return sum(self._redis.run([("ZCARD", getattr(keys, TABLES[stage])) for keys in self._shards]))

    def by_spend(self, stage: int = AT_RISK) -> Iterator[tuple[str, float]]:
        """Each customer and their value, the highest first."""

        def ranked(key: str) -> Iterator[tuple[bytes, float]]:
            start, size = 0, 4096
            while page := self._redis.client.zrevrange(key, start, start + size - 1, withscores=True):
                yield from page
                if len(page) < size:
                    return
                # Pages overlap, since customers may leave the list between two reads.
                start += size - 256

        merged = heapq.merge(
            *(ranked(getattr(keys, TABLES[stage])) for keys in self._shards), key=lambda pair: -pair[1]
        )
        seen: set[bytes] = set()
        for customer, spend in merged:
            if customer not in seen:
                seen.add(customer)
                yield customer.decode(), spend

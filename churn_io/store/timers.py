"""Each customer's next check. Workers claim a shard's due timers with a lease, so that no check is done twice."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from churn_core.times import FOREVER
from churn_io.store.connection import Connection, Script
from churn_io.store.keys import Keys

LEASE_MS = 5000

_CLAIM, _LEASE = Script("claim_timers"), Script("lease")


class Timers:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis, self._shards = redis, keys.shards
        self._owner = secrets.token_hex(8)

    def count(self, earliest: int, latest: int) -> dict[int, int]:
        """How many are due in this span, for each shard that has any."""
        replies = self._redis.run([("ZCOUNT", keys.timers, earliest, latest) for keys in self._shards])
        return {shard: count for shard, count in enumerate(replies) if count}

    def first_due(self) -> int:
        replies = self._redis.run([("ZRANGE", keys.timers, 0, 0, "WITHSCORES") for keys in self._shards])
        return min((int(float(reply[1])) for reply in replies if reply), default=FOREVER)

    @contextmanager
    def claimed(self, most: Mapping[int, int], earliest: int, latest: int) -> Iterator[list[str]]:
        """Up to so many due customers from each of these shards. A shard that another worker has gives none."""
        shards = [(self._shards[shard], count) for shard, count in most.items()]
        replies = self._redis.run(
            [_CLAIM([keys.timers, keys.checker], self._owner, LEASE_MS, earliest, latest, n) for keys, n in shards]
        )
        yield [customer.decode() for reply in replies for customer in reply or ()]
        self._redis.run([_LEASE([keys.checker], self._owner, 0) for keys, _ in shards])

"""What a weekly limit needs in Redis: who waits for room, and the raises that have taken some."""

import heapq
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from churn_core.alerts.alert import RAISED, Alert
from churn_core.arrays import Ints
from churn_core.times import WEEK, parse_iso
from churn_io.store.connection import Connection
from churn_io.store.keys import Keys


class WeeklyLimit:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis = redis
        self._keys = keys

    def queued(self) -> int:
        return sum(self._redis.run([("ZCARD", keys.queued) for keys in self._keys.shards]))

    def most_valuable_queued(self, count: int) -> list[str]:
        commands = [("ZREVRANGE", keys.queued, 0, count - 1, "WITHSCORES") for keys in self._keys.shards]
        replies = self._redis.run(commands)
        pairs = (pair for reply in replies for pair in zip(map(float, reply[1::2]), reply[::2], strict=True))
        return [customer.decode() for _, customer in heapq.nlargest(count, pairs)]

    def raise_times(self, now: int) -> Ints:
        """When each raise of the last week was made. Older ones are dropped for good."""
        entries = self._redis.client.zrange(self._keys.week, 0, -1, withscores=True)
        self.take_back([identity for identity, time in entries if time < now - WEEK])
        return np.array([time for _, time in entries if time >= now - WEEK], np.int64)

    def count(self, times: Mapping[str, int]) -> None:
        """Count raises, given by id. One that is counted again changes nothing."""
        if times:
            self._redis.client.zadd(self._keys.week, dict(times), nx=True)

    def take_back(self, identities: Collection[str]) -> None:
        if identities:
            self._redis.client.zrem(self._keys.week, *identities)

    def restore(self, alerts: Iterable[Alert], now: int) -> None:
        """Count the last week's raises among alerts that were sent, for when Redis may have lost them."""
        raises = (alert for alert in alerts if alert.type == RAISED and not alert.data.held_out)
        self.count({alert.id: time for alert in raises if (time := parse_iso(alert.time)) >= now - WEEK})

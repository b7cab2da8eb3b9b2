"""How many orders came in each hour of stream time, and how many alerts were raised on each day."""

from collections.abc import Iterable

import numpy as np

from churn_core.arrays import Ints, Structs
from churn_core.times import HOUR, WEEK
from churn_io.store.connection import Connection
from churn_io.store.keys import Keys

KEPT = 6 * WEEK


class Rates:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis, self._keys = redis, keys

    def add_orders(self, rows: Structs, feed: int) -> None:
        """Counted in HyperLogLogs, so that a replay adds nothing. Their expiry is only a backstop to `forget_hours`."""
        rows = rows.compress(rows["time"] > feed - KEPT)
        hours, marks = rows["time"] // HOUR, (rows["id"] ^ rows["time"].view(np.uint64)).view("V8")
        commands = []
        for hour in np.unique(hours).tolist():
            key = self._keys.orders_in(hour)
            commands += [("PFADD", key, *marks[hours == hour].tolist()), ("PEXPIRE", key, 2 * KEPT)]
        if commands:
            self._redis.run(commands)

    def orders(self, first_hour: int, end_hour: int) -> Ints:
        return np.array(self._redis.run([("PFCOUNT", self._keys.orders_in(h)) for h in range(first_hour, end_hour)]))

    def forget_hours(self, hours: Iterable[int]) -> None:
        self._redis.run([("UNLINK", self._keys.orders_in(hour)) for hour in hours])

    def add_raises(self, day: int, count: int) -> None:
        self._redis.client.hincrby(self._keys.raises, day, count)

    def raises(self, first_day: int) -> dict[int, int]:
        """Earlier days are dropped for good."""
        counts = {int(day): int(count) for day, count in self._redis.client.hgetall(self._keys.raises).items()}
        if old := [day for day in counts if day < first_day]:
            self._redis.client.hdel(self._keys.raises, *old)
        return {day: count for day, count in counts.items() if day >= first_day}

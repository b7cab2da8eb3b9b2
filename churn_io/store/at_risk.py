"""The indexes of the at-risk list: by usual spend, and by the start and the end of the id."""

import heapq
from collections.abc import Iterator
from itertools import islice

from churn_io.store.connection import Connection
from churn_io.store.keys import SHARDS, Keys

MOST_SEARCHED = 20_000
"""The middle of an id is looked for among this many, by spend. Its start or its end is found wherever it lies."""

_FORWARDS, _BACKWARDS, _APART, _LAST = b">", b"<", b"\xfe", b"\xff"
"""The last two are bytes that UTF-8 never holds."""


def search_entries(customer: str) -> list[bytes]:
    return [key + _APART + customer.encode() for key in _search_keys(customer)]


def _search_keys(text: str) -> tuple[bytes, bytes]:
    return _FORWARDS + text.casefold().encode(), _BACKWARDS + text.casefold()[::-1].encode()


class AtRiskIndex:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis, self._shards = redis, keys.shards

    def by_spend(self) -> Iterator[tuple[str, float]]:
        """Each customer and their usual spend, the highest first."""

        def ranked(key: str) -> Iterator[tuple[bytes, float]]:
            start, size = 0, 64
            while page := self._redis.client.zrevrange(key, start, start + size - 1, withscores=True):
                yield from page
                start, size = start + size, min(2 * size, 4096)

        merged = heapq.merge(*(ranked(keys.listed) for keys in self._shards), key=lambda pair: -pair[1])
        return ((customer.decode(), spend) for customer, spend in merged)

    def search(self, text: str) -> list[tuple[str, float]]:
        """The same, for the ids that hold this text in any case."""
        folded = text.casefold()
        found = {name: spend for name, spend in islice(self.by_spend(), MOST_SEARCHED) if folded in name.casefold()}
        for keys in self._shards:
            ranges = [
                ("ZRANGEBYLEX", keys.search, b"[" + key, b"(" + key + _LAST, "LIMIT", 0, MOST_SEARCHED // SHARDS)
                for key in _search_keys(text)
            ]
            if ids := [entry.partition(_APART)[2] for reply in self._redis.run(ranges) for entry in reply]:
                spends = zip(ids, self._redis.client.zmscore(keys.listed, ids), strict=True)
                found |= {customer.decode(): spend for customer, spend in spends if spend is not None}
        return sorted(found.items(), key=lambda pair: -pair[1])

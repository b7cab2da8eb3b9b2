"""A hash with one value for each of some customers, which any process may change at any time."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, Generic, TypeVar

import msgspec

from churn_io.store.connection import Connection, Script, flattened

T = TypeVar("T")

_SWAP = Script("swap_fields")
_encode = msgspec.msgpack.Encoder().encode


class ByCustomer(Generic[T]):
    def __init__(self, redis: Connection, key: str, kind: Any) -> None:
        self._redis = redis
        self._key = key
        self._decode: Callable[[bytes], T] = msgspec.msgpack.Decoder(kind).decode

    def __len__(self) -> int:
        return int(self._redis.one(("HLEN", self._key)))

    def read(self, ids: Collection[str]) -> dict[str, T]:
        """The values of those of the ids that have one."""
        values = self._redis.one(("HMGET", self._key, *ids)) if ids else []
        return {customer: self._decode(value) for customer, value in zip(ids, values, strict=True) if value}

    def items(self) -> Iterator[tuple[str, T]]:
        for customer, value in self._redis.client.hscan_iter(self._key, count=5000):
            yield customer.decode(), self._decode(value)

    def swap(self, old: Mapping[str, T], new: Mapping[str, T]) -> bool:
        """Replace the `old` values by the `new`.

        Gives False, and writes nothing, if one has changed since it was read.
        """
        ids = [customer for customer in old.keys() | new.keys() if old.get(customer) != new.get(customer)]
        changes: list[str | bytes] = []
        # A value that was stored before its type gained a field encodes to other bytes now, so use the stored ones.
        for customer, stored in zip(ids, self._redis.one(("HMGET", self._key, *ids)) if ids else [], strict=True):
            if (self._decode(stored) if stored else None) != old.get(customer):
                return False
            changes += [customer, stored or b"", _encode(new[customer]) if customer in new else b""]
        return not changes or bool(self._redis.one(_SWAP([self._key], *changes)))

    def add(self, values: Mapping[str, T]) -> None:
        if values:
            self._redis.one(("HSET", self._key, *flattened({each: _encode(value) for each, value in values.items()})))

    def remove(self, ids: Collection[str]) -> None:
        if ids:
            self._redis.one(("HDEL", self._key, *ids))

"""Tombstones of forgotten customers, and the compacted topic that carries them to processes that have no Redis."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from churn_core.times import NEVER
from churn_io import kafka
from churn_io.settings import Settings
from churn_io.store.keys import digest_of


class Tombstone(msgspec.Struct, frozen=True):
    """What is left of a forgotten customer. It is keyed by a hash of their id, which `digest_of` gives."""

    shard: int
    before: int
    """The customer's events from before this time are refused."""
    sequence: int
    """The number of the customer's last alert, which is kept so that no alert id is ever used twice."""
    absent: bool = False
    """True until the archive sees the customer order or sign up again. Until then it takes in nothing about them."""


def erased_before(tombstones: Mapping[str, Tombstone], group: str, customer: str) -> int:
    return found.before if (found := tombstones.get(digest_of(group, customer.encode()))) else NEVER


def newer(offered: Mapping[str, Tombstone], known: Mapping[str, Tombstone]) -> dict[str, Tombstone]:
    """The offered tombstones that erase more than the known ones do. One from an old snapshot may erase less."""
    return {d: each for d, each in offered.items() if d not in known or known[d].before < each.before}


def tombstones_among(records: Iterable[Any]) -> dict[str, Tombstone]:
    found: dict[str, Tombstone] = {}
    for record in records:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            tombstone = msgspec.json.decode(record.value or b"", type=Tombstone)
            found |= newer({(record.key or b"").decode(): tombstone}, found)
    return found


async def read_tombstones(settings: Settings, topics: kafka.Topics) -> dict[str, Tombstone]:
    batches = kafka.read_between(settings, {}, await topics.ends([settings.erasures_topic]))
    return tombstones_among([record async for batch in batches for record in batch.records])


async def publish_tombstones(settings: Settings, topics: kafka.Topics, tombstones: Mapping[str, Tombstone]) -> None:
    if not tombstones:
        return
    await topics.create_missing([settings.erasures_topic])
    async with kafka.started(kafka.new_producer(settings), settings) as producer:
        receipts = [
            await producer.send(settings.erasures_topic, msgspec.json.encode(tombstone), digest.encode())
            for digest, tombstone in tombstones.items()
        ]
        await asyncio.gather(*receipts)

"""Removing customers. A bare header stays under a hash of the id, so that their old events cannot return."""

import msgspec
import numpy as np

from churn_core.arrays import Ints
from churn_core.monitor.context import Context
from churn_core.monitor.customers import HEADER, Records, blank_header
from churn_io.clock import wall_clock
from churn_io.monitor.live import LiveModel
from churn_io.store import Store


class Tombstone(msgspec.Struct, frozen=True):
    shard: int
    before: int
    sequence: int
    """Kept so that no alert id is ever used twice."""


def forget(store: Store, live: LiveModel, customer: str) -> bool:
    """Whether Redis knew them. An unknown id gets a tombstone too: their events may be on their way."""
    known = False

    def change(records: Records, chosen: Ints, context: Context) -> None:
        nonlocal known
        known = bool(records.exists[0])
        newest = int(records.windows.rows["time"].max(initial=wall_clock()))
        records.erase(np.array([0]), np.array([newest + 1]))
        records.header["forgotten"] = True

    live.transact([customer], change)
    store.control.advance(forgot_at=wall_clock())
    return known


def tombstones_in(store: Store) -> dict[str, Tombstone]:
    """Those of forgotten customers, by digest. Dormant customers' stay in Redis alone."""
    headers = (
        (shard, digest, np.frombuffer(value, HEADER)[0]) for shard, digest, value in store.customers.tombstones()
    )
    return {
        digest: Tombstone(shard, int(header["erased_before"]), int(header["status"]["sequence"]))
        for shard, digest, header in headers
        if header["forgotten"]
    }


def restore_tombstones(store: Store, tombstones: dict[str, Tombstone]) -> None:
    for digest, tombstone in tombstones.items():
        header = blank_header()
        header["revision"], header["forgotten"], header["erased_before"] = tombstone.before, True, tombstone.before
        header["status"]["sequence"] = tombstone.sequence
        store.customers.restore_tombstone(tombstone.shard, digest, header.tobytes())

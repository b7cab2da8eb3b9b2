"""Removing customers. A bare head stays under a hash of the id, so that their old events cannot return."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np

from churn_core.arrays import Ints
from churn_core.events.ids import usual_spelling
from churn_core.events.window import Windows
from churn_core.monitor.advance import advance
from churn_core.monitor.customers import Context
from churn_io.clock import wall_clock
from churn_io.customers.people import identities_of
from churn_io.customers.records import FIXED, Records, blank_head
from churn_io.customers.transaction import LiveModel, pages_of_ids
from churn_io.store import Store
from churn_io.store.keys import digest_of
from churn_io.tombstones import Tombstone, erased_before, newer


def all_ids_of(store: Store, ids: Collection[str]) -> list[str]:
    """These, their usual spellings, and every id that is the same person's."""
    return sorted({*ids, *map(usual_spelling, ids), *identities_of(store, ids).groups})


def forget(live: LiveModel, *ids: str) -> bool:
    """Erase one person under all their ids, and say whether Redis knew them.

    An unknown id gets a tombstone too: their events may be on their way.
    """
    store, everyone = live.store, all_ids_of(live.store, ids)
    notes = [note for theirs in store.notes.read(everyone).values() for note in theirs]
    notes += [link for group in store.aliases.read(everyone).values() for link in group.links]
    known, latest = bool(notes), max([wall_clock(), *(note.time for note in notes)])

    def change(records: Records, chosen: Ints, context: Context) -> None:
        nonlocal known
        customers, these = records.customers, np.arange(len(chosen))
        known |= bool(customers.exists.any())
        customers.erase(these, np.full(len(these), customers.windows(these).rows["time"].max(initial=latest) + 1))
        customers.tracking["forgotten"] = True

    live.transact(everyone, change)
    # The aliases go last, so that an erasure that was cut short still finds every id.
    store.notes.remove(everyone)
    store.aliases.remove(everyone)
    store.control.raise_to(forgot_at=wall_clock())
    return known


def tombstones_in(store: Store) -> dict[str, Tombstone]:
    """Those of forgotten customers, by digest. Dormant customers' stay in Redis alone."""
    heads = ((shard, digest, np.frombuffer(head, FIXED, 1)[0]) for shard, digest, head in store.customers.tombstones())
    return {
        digest: Tombstone(shard, int(head["tracking"]["erased_before"]), int(head["status"]["sequence"]))
        for shard, digest, head in heads
        if head["tracking"]["forgotten"]
    }


def restore_tombstones(live: LiveModel, tombstones: Mapping[str, Tombstone]) -> None:
    """Put back those that Redis has lost. A tombstone wins over any record that has come back with an old snapshot."""
    store = live.store
    if not (lost := newer(tombstones, tombstones_in(store))):
        return

    def erase(records: Records, chosen: Ints, context: Context) -> None:
        customers, everyone = records.customers, np.arange(len(records.customers))
        theirs = [lost[digest_of(store.keys.group, customer.encode())] for customer in customers.ids]
        windows = customers.windows(everyone)
        customers.erase(everyone, np.array([each.before for each in theirs]))
        customers.tracking["forgotten"] = True
        customers.status["sequence"] = np.maximum(customers.status["sequence"], [each.sequence for each in theirs])
        # They may have come back since. Their events go in again from nothing, and the tombstone refuses the old ones.
        customers.read_stored = lambda some: Windows.empty(len(some))
        advance(customers, windows.as_log(customers.ids), context)

    before = partial(erased_before, lost, store.keys.group)
    # Only a digest is known, so finding what is stored takes a pass over every id.
    store.notes.remove([each for each, notes in store.notes.items() if min(note.time for note in notes) < before(each)])
    store.aliases.remove([each for each, group in store.aliases.items() if group.since < max(map(before, group.ids))])
    for ids in pages_of_ids(store):
        live.transact([each for each in ids if before(each)], erase)
    for digest, tombstone in newer(lost, tombstones_in(store)).items():
        head = blank_head()
        head["prefix"]["revision"], head["status"]["sequence"] = tombstone.before, tombstone.sequence
        head["tracking"]["erased_before"], head["tracking"]["forgotten"] = tombstone.before, True
        store.customers.put_tombstone(tombstone.shard, digest, head.tobytes())

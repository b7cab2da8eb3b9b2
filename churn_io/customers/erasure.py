"""Erasing customers. A tombstone stays under a hash of the id, so that their old events cannot bring them back."""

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
    """The given ids, their usual spellings, and every other id that belongs to the same person."""
    return sorted({*ids, *map(usual_spelling, ids), *identities_of(store, ids).groups})


def forget(live: LiveModel, *ids: str) -> bool:
    """Erase one person under all their ids, and say whether Redis knew them.

    An unknown id gets a tombstone too: their events may be on their way.
    """
    store = live.store
    everyone = all_ids_of(live.store, ids)
    notes = [note for theirs in store.notes.read(everyone).values() for note in theirs]
    notes += [link for group in store.aliases.read(everyone).values() for link in group.links]
    known = bool(notes)
    latest = max([wall_clock(), *(note.time for note in notes)])

    def change(records: Records, chosen: Ints, context: Context) -> None:
        nonlocal known
        customers = records.customers
        these = np.arange(len(chosen))
        known |= bool(customers.exists.any())
        customers.erase(these, np.full(len(these), customers.windows(these).rows["time"].max(initial=latest) + 1))
        customers.tracking["forgotten"] = True

    live.transact(everyone, change)
    # The aliases are removed last, so that an erasure that was cut short can still find every id when it is run again.
    store.notes.remove(everyone)
    store.aliases.remove(everyone)
    store.control.raise_to(forgot_at=wall_clock())
    return known


def tombstones_in(store: Store) -> dict[str, Tombstone]:
    """Tombstones of forgotten customers, keyed by the hash of the id.

    Tombstones of dormant customers are not included: only Redis has them.
    """
    heads = ((shard, digest, np.frombuffer(head, FIXED, 1)[0]) for shard, digest, head in store.customers.tombstones())
    return {
        digest: Tombstone(shard, int(head["tracking"]["erased_before"]), int(head["status"]["sequence"]))
        for shard, digest, head in heads
        if head["tracking"]["forgotten"]
    }


def restore_tombstones(live: LiveModel, tombstones: Mapping[str, Tombstone]) -> None:
    """Put back the tombstones that Redis has lost, and erase any record that an old snapshot has brought back."""
    store = live.store
    if not (lost := newer(tombstones, tombstones_in(store))):
        return

    def erase(records: Records, chosen: Ints, context: Context) -> None:
        customers = records.customers
        everyone = np.arange(len(records.customers))
        theirs = [lost[digest_of(store.keys.group, customer.encode())] for customer in customers.ids]
        windows = customers.windows(everyone)
        customers.erase(everyone, np.array([each.before for each in theirs]))
        customers.tracking["forgotten"] = True
        customers.status["sequence"] = np.maximum(customers.status["sequence"], [each.sequence for each in theirs])
        # The customer may have returned since they were forgotten. So their events are applied again to an empty
        # record, and the tombstone refuses the old ones.
        customers.read_stored = lambda some: Windows.empty(len(some))
        advance(customers, windows.as_log(customers.ids), context)

    before = partial(erased_before, lost, store.keys.group)
    # A tombstone has only a hash of the id, so finding what is stored about its customer takes a pass over every id.
    store.notes.remove([each for each, notes in store.notes.items() if min(note.time for note in notes) < before(each)])
    store.aliases.remove([each for each, group in store.aliases.items() if group.since < max(map(before, group.ids))])
    for ids in pages_of_ids(store):
        live.transact([each for each in ids if before(each)], erase)
    for digest, tombstone in newer(lost, tombstones_in(store)).items():
        head = blank_head()
        head["prefix"]["revision"] = tombstone.before
        head["status"]["sequence"] = tombstone.sequence
        head["tracking"]["erased_before"] = tombstone.before
        head["tracking"]["forgotten"] = True
        store.customers.put_tombstone(tombstone.shard, digest, head.tobytes())

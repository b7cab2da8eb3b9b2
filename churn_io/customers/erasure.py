"""Erasing customers. A tombstone stays under a hash of the id, so that their old events cannot bring them back."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

import numpy as np

from churn_core.arrays import Ints
from churn_core.events.forgotten import ids_named_in, other_ids_of, without_forgotten
from churn_core.events.identity import Identities
from churn_core.events.ids import usual_spelling
from churn_core.events.log import EventLog
from churn_core.events.window import Windows
from churn_core.monitor.advance import advance
from churn_core.monitor.customers import Context, Customers
from churn_io.clock import wall_clock
from churn_io.customers.people import forgotten_among, read_people
from churn_io.customers.records import FIXED, Records, blank_head
from churn_io.customers.transaction import CustomerUpdater, pages_of_ids, read_records
from churn_io.store import Store
from churn_io.store.keys import by_shard, digest_of
from churn_io.tombstones import Tombstone, erased_before, newer


def all_ids_of(store: Store, ids: Collection[str]) -> list[str]:
    """The given ids, their usual spellings, and every other id that belongs to the same person."""
    found = {*ids, *map(usual_spelling, ids)}
    for customer, group in store.aliases.read(found).items():
        # A group that waits to be split still holds other people's ids.
        own = Identities.of(group.links).groups.get(customer) if group.must_split else group
        found.update(own.ids if own else ())
    return sorted(found)


def forget(live: CustomerUpdater, *ids: str) -> bool:
    """Erase one person under all their ids, and say whether Redis knew them.

    An unknown id gets a tombstone too: their events may be on their way.
    """
    store = live.store
    everyone = all_ids_of(live.store, ids)
    notes = read_people(store, everyone).notes()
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
        customers.status["holdout_fraction"] = 0

    live.transact(everyone, change)
    # The aliases are removed last, so that an erasure that was cut short can still find every id when it is run again.
    for table in (store.details, store.work, store.computed, store.currency.votes, store.aliases):
        table.remove(everyone)
    _announce_erasure(store, by_shard(everyone))
    return known


def _announce_erasure(store: Store, shards: Iterable[int]) -> None:
    """Take the erased ids out of the streams of changes, and so out of every console. The trainer is told too."""
    store.changes.restart(shards)
    store.figures.drop_cohorts_by_segment()
    store.control.note_erasure()


def keep_forgotten_out(live: CustomerUpdater, log: EventLog) -> EventLog:
    """The log without what its notes show to be about forgotten customers. A record's own tombstone refuses the rest.

    An id that we have never been told about, and that comes with a forgotten customer's address, is forgotten too.
    """
    store = live.store
    if not log.notes or not (forgotten := forgotten_among(store, ids_named_in(log.notes))):
        return log
    others = other_ids_of(forgotten, log.notes)
    known = {customer for table in (store.details, store.work, store.aliases) for customer in table.read(others)}
    if strangers := {customer: each.before for customer, each in others.items() if customer not in known}:
        live.transact(
            list(strangers), lambda records, _, context: _forget_before(records.customers, strangers, context)
        )
        bury_the_returned(store, list(strangers))
        _announce_erasure(store, by_shard(strangers))
    # An absent id may have been joined to one that has returned since.
    for customer, group in store.aliases.read(forgotten).items():
        forgotten[customer] = forgotten[customer]._replace(absent=forgotten[customer].absent and len(group.ids) == 1)
    return without_forgotten(log, forgotten)[0]


def _forget_before(customers: Customers, limits: Mapping[str, int], context: Context) -> None:
    """Erase what these customers did before their limits. They may have returned since, and that much is kept."""
    everyone = np.arange(len(customers))
    windows = customers.windows(everyone)
    customers.erase(everyone, np.array([limits[customer] for customer in customers.ids]))
    customers.tracking["forgotten"] = True
    customers.read_stored = lambda some: Windows.empty(len(some))
    advance(customers, windows.as_log(customers.ids), context)


def bury_the_returned(store: Store, ids: list[str]) -> None:
    """Give a tombstone to each of these customers who was forgotten only up to some time, and so kept their record."""

    def bury(records: Records) -> None:
        tracking = records.customers.tracking
        for index in np.flatnonzero(tracking["forgotten"]).tolist():
            if not store.customers.with_tombstones([customer := records.customers.ids[index]]):
                sequence = int(records.customers.status["sequence"][index])
                tombstone = Tombstone(
                    int(records.loaded.shards[index]), int(tracking["erased_before"][index]), sequence, False
                )
                _put_tombstone(store, digest_of(store.keys.group, customer.encode()), tombstone)

    read_records(store, ids, Context(), bury)


def _put_tombstone(store: Store, digest: str, tombstone: Tombstone) -> None:
    head = blank_head()
    head["prefix"]["revision"] = tombstone.before
    head["status"]["sequence"] = tombstone.sequence
    head["tracking"]["erased_before"] = tombstone.before
    head["tracking"]["forgotten"] = True
    store.customers.put_tombstone(tombstone.shard, digest, head.tobytes())


def tombstones_in(store: Store) -> dict[str, Tombstone]:
    """Tombstones of forgotten customers, keyed by the hash of the id.

    Tombstones of dormant customers are not included: only Redis has them.
    """
    heads = ((shard, digest, np.frombuffer(head, FIXED, 1)[0]) for shard, digest, head in store.customers.tombstones())
    return {
        digest: Tombstone(shard, int(head["tracking"]["erased_before"]), int(head["status"]["sequence"]), absent=True)
        for shard, digest, head in heads
        if head["tracking"]["forgotten"]
    }


def restore_tombstones(live: CustomerUpdater, tombstones: Mapping[str, Tombstone]) -> bool:
    """Put back the tombstones that Redis has lost, and erase any record that an old snapshot has brought back.

    Says whether any was lost.
    """
    store = live.store
    if not (lost := newer(tombstones, tombstones_in(store))):
        return False
    # The tombstones come after the erasure, so that one which is cut short is done again.
    _erase_what_precedes(live, lost)
    for digest, tombstone in newer(lost, tombstones_in(store)).items():
        _put_tombstone(store, digest, tombstone)
    # Workers are reading the lost events again. Until now, nothing has kept them from storing a forgotten customer's.
    _erase_what_precedes(live, lost)
    _announce_erasure(store, {tombstone.shard for tombstone in lost.values()})
    return True


def _erase_what_precedes(live: CustomerUpdater, lost: Mapping[str, Tombstone]) -> None:
    store = live.store

    def erase(records: Records, chosen: Ints, context: Context) -> None:
        customers = records.customers
        theirs = {customer: lost[digest_of(store.keys.group, customer.encode())] for customer in customers.ids}
        sequences = [each.sequence for each in theirs.values()]
        customers.status["sequence"] = np.maximum(customers.status["sequence"], sequences)
        _forget_before(customers, {customer: each.before for customer, each in theirs.items()}, context)

    before = partial(erased_before, lost, store.keys.group)
    # A tombstone has only a hash of the id, so finding what is stored about its customer takes a pass over every id.
    details = store.details.items()
    store.details.remove([each for each, fields in details if min(fields.values()).time < before(each)])
    store.work.remove([each for each, actions in store.work.items() if actions[0].time < before(each)])
    store.computed.remove([each for each, _ in store.computed.items() if before(each)])
    store.aliases.remove([each for each, group in store.aliases.items() if group.since < max(map(before, group.ids))])
    for ids in pages_of_ids(store):
        live.transact([each for each in ids if before(each)], erase)

"""Customers' aliases, their details and the team's work in Redis.

A change is retried until what is stored is what was wanted.
"""

from collections.abc import Collection, Iterable, Mapping
from itertools import compress

import numpy as np

from churn_core.errors import UserError
from churn_core.events.forgotten import Forgotten
from churn_core.events.identity import Identities, link_code, links_among
from churn_core.events.ids import usual_spelling
from churn_core.events.message import Message
from churn_core.events.normaliser import Event, Normaliser
from churn_core.events.notes import IDENTITY, Note
from churn_core.monitor.customers import Context, Customers
from churn_core.people import People, kept_actions, work_time
from churn_core.times import NEVER
from churn_io.clock import wall_clock
from churn_io.customers.records import TOMBSTONE_OFFSETS
from churn_io.customers.transaction import in_pages, read
from churn_io.store import Store


def identities_of(store: Store, ids: Iterable[str]) -> Identities:
    return Identities(store.aliases.read(set(map(usual_spelling, ids))).values())


def known_ids(store: Store, ids: Collection[str]) -> dict[str, str]:
    """Map each of these ids to the id in use for its customer. Ids of customers with no events are left out."""
    identities = identities_of(store, ids)
    in_use = {customer: identities.id_in_use(customer) for customer in ids}
    known = read(store, list(set(in_use.values())), Context(), lambda found: set(compress(found.ids, found.exists)))
    return {customer: theirs for customer, theirs in in_use.items() if theirs in known}


def link(store: Store, notes: Iterable[Note]) -> list[Note]:
    """Store the links and link blocks among these notes. Gives the links that would have joined too many ids."""
    links = [note for note in notes if note.kind in IDENTITY]
    known = store.aliases.read({each.customer for each in links}) if links else {}
    links = links_among(each for each in links if each.customer not in known or not known[each.customer].knows(each))
    return [refused for page in in_pages(links) for refused in _link(store, page)]


def _link(store: Store, links: list[Note]) -> list[Note]:
    ends = {end for link in links for end in link.ids}
    while True:
        stored = store.aliases.read(ends)
        if not (members := {member for group in stored.values() for member in group.ids}) <= ends:
            ends |= members
            continue
        forgotten = {customer: each.before for customer, each in forgotten_among(store, ends).items()}
        identities = Identities(
            group for group in stored.values() if all(group.since >= forgotten.get(each, NEVER) for each in group.ids)
        )
        refused = identities.link(
            link for link in links if link.time >= max(forgotten.get(end, NEVER) for end in link.ids)
        )
        if identities.groups == stored:
            return refused
        # The customers are noted first, so that a crash cannot leave a link block stored that nobody acts on.
        store.to_split.add({each: group.ids for each, group in identities.groups.items() if group.must_split})
        store.aliases.swap(stored, identities.groups)


def unmerging(store: Store, customer: str) -> Event:
    """The event that cuts an id's latest link to another. It is dated after every link so far."""
    group = identities_of(store, [customer]).groups.get(customer := usual_spelling(customer))
    if not group or not (latest := group.latest_link(customer)):
        raise UserError(f"The id {customer!r} is not joined to any other, so there is nothing to take apart.")
    at = max(work_time(store.control.read().time.clock, wall_clock()), *(link.time for link in group.links))
    return Normaliser(at).read(Message(customer, at, "churnwatch.unmerge", details={"link": link_code(latest)}))[0]


def read_people(store: Store, ids: Collection[str]) -> People:
    return People(store.details.read(ids), store.work.read(ids), store.computed.read(ids))


def add_notes(store: Store, notes: Iterable[Note], new_ids: Mapping[str, str]) -> None:
    """Store details and actions. Those of an id in `new_ids`, stored or given, go under its new id."""
    _add(store, People.of(notes, new_ids))
    while (stored := read_people(store, new_ids)).details or stored.work:
        moved = People.of(stored.notes(), new_ids)
        _add(store, moved)
        store.details.swap(stored.details, {})
        store.work.swap(stored.work, {})
        # Another process may be moving them the other way, and may have removed the copy that was just made.
        _add(store, moved)


def _add(store: Store, people: People) -> None:
    store.details.merge(people.details, TOMBSTONE_OFFSETS)
    # The loop ends only on a read that follows the write, so that an erasure in between is not undone.
    while people.work:
        stored = store.work.read(people.work)
        forgotten = forgotten_among(store, people.work)
        wanted = {}
        for customer, actions in people.work.items():
            earliest = forgotten[customer].before if customer in forgotten else NEVER
            if kept := kept_actions(each for each in (*actions, *stored.get(customer, ())) if each.time >= earliest):
                wanted[customer] = kept
        if wanted == stored:
            return
        store.work.swap(stored, wanted)


def forgotten_among(store: Store, ids: Collection[str]) -> dict[str, Forgotten]:
    def look(customers: Customers) -> dict[str, Forgotten]:
        tracking = customers.tracking
        return {
            customers.ids[index]: Forgotten(
                int(tracking["erased_before"][index]), not customers.facts["has_rows"][index]
            )
            for index in np.flatnonzero(tracking["forgotten"]).tolist()
        }

    # Whoever was forgotten keeps a tombstone, even after they return. Few have one, so few heads are loaded.
    buried = store.customers.with_tombstones(ids)
    return read(store, buried, Context(), look) if buried else {}

"""Customers' aliases and notes in Redis. A change is retried until what is stored is what was wanted."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import compress

import numpy as np

from churn_core.errors import UserError
from churn_core.events.forgotten import Forgotten
from churn_core.events.identity import Identities, links_among
from churn_core.events.ids import usual_spelling
from churn_core.events.message import Message
from churn_core.events.normaliser import Event, Normaliser
from churn_core.events.notes import IDENTITY, Note
from churn_core.monitor.customers import Context, Customers
from churn_core.people import kept_notes, work_time
from churn_core.times import NEVER
from churn_io.clock import wall_clock
from churn_io.customers.transaction import PAGE, read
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
    """Store the links and bars among these notes. Gives the links that were refused for joining too many ids."""
    links = links_among(notes)
    return [refused for start in range(0, len(links), PAGE) for refused in _link(store, links[start : start + PAGE])]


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
        # The customers are noted first, so that a crash cannot leave a bar stored that nobody acts on.
        store.to_split.add({each: group.ids for each, group in identities.groups.items() if group.must_split})
        store.aliases.swap(stored, identities.groups)


def unmerging(store: Store, customer: str) -> Event:
    """The event that takes an id out of the customer that it was joined to. It is dated after every link so far."""
    group = identities_of(store, [customer]).groups.get(customer := usual_spelling(customer))
    if not group or len(group.ids) == 1:
        raise UserError(f"The id {customer!r} is not joined to any other, so there is nothing to take apart.")
    at = max(work_time(store.control.read().time.clock, wall_clock()), *(link.time for link in group.links))
    return Normaliser(at).read(Message(customer, at, "churnwatch.unmerge"))[0]


def add_notes(store: Store, notes: Iterable[Note], new_ids: Mapping[str, str]) -> None:
    """Store details and actions. All notes of an id in `new_ids`, stored or given, are moved to its new id."""
    given = [note for note in notes if note.kind not in IDENTITY]
    ids = {*(note.customer for note in given), *new_ids, *new_ids.values()}
    while ids:
        stored = store.notes.read(ids)
        by_customer = defaultdict(list)
        forgotten = forgotten_among(store, stored.keys() | {note.customer for note in given})
        for note in [*given, *(note for theirs in stored.values() for note in theirs)]:
            if note.customer not in forgotten or note.time >= forgotten[note.customer].before:
                customer = new_ids.get(note.customer, note.customer)
                by_customer[customer].append(note._replace(customer=customer))
        if (wanted := {customer: kept_notes(theirs) for customer, theirs in by_customer.items()}) == stored:
            return
        store.notes.swap(stored, wanted)


def forgotten_among(store: Store, ids: Collection[str]) -> dict[str, Forgotten]:
    def look(customers: Customers) -> dict[str, Forgotten]:
        tracking = customers.tracking
        return {
            customers.ids[index]: Forgotten(
                int(tracking["erased_before"][index]), not customers.facts["has_rows"][index]
            )
            for index in np.flatnonzero(tracking["forgotten"]).tolist()
        }

    return read(store, list(ids), Context(), look) if ids else {}

"""Customers' aliases and notes in Redis. A change is retried until what is stored is what was wanted."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import compress

from churn_core.events.identity import Identities, links_among
from churn_core.events.ids import usual_spelling
from churn_core.events.notes import LINKS, Note
from churn_core.monitor.customers import Context, Customers
from churn_core.people import kept_notes
from churn_core.times import NEVER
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
    """Store the aliases among these notes. Gives the ones that were refused because they would join too many ids."""
    links = links_among(notes)
    return [refused for start in range(0, len(links), PAGE) for refused in _link(store, links[start : start + PAGE])]


def _link(store: Store, links: list[Note]) -> list[Note]:
    ends = {end for link in links for end in (link.customer, link.name)}
    while True:
        stored = store.aliases.read(ends)
        if not (members := {member for group in stored.values() for member in group.ids}) <= ends:
            ends |= members
            continue
        forgotten = forgotten_before(store, ends)
        identities = Identities(
            group for group in stored.values() if all(group.since >= forgotten.get(each, NEVER) for each in group.ids)
        )
        refused = identities.link(
            link for link in links if link.time >= max(forgotten.get(end, NEVER) for end in (link.customer, link.name))
        )
        if identities.groups == stored:
            return refused
        store.aliases.swap(stored, identities.groups)


def add_notes(store: Store, notes: Iterable[Note], new_ids: Mapping[str, str]) -> None:
    """Store details and actions. All notes of an id in `new_ids`, stored or given, are moved to its new id."""
    given = [note for note in notes if note.kind not in LINKS]
    ids = {*(note.customer for note in given), *new_ids, *new_ids.values()}
    while ids:
        stored = store.notes.read(ids)
        by_customer = defaultdict(list)
        forgotten = forgotten_before(store, stored.keys() | {note.customer for note in given})
        for note in [*given, *(note for theirs in stored.values() for note in theirs)]:
            if note.time >= forgotten.get(note.customer, NEVER):
                customer = new_ids.get(note.customer, note.customer)
                by_customer[customer].append(note._replace(customer=customer))
        if (wanted := {customer: kept_notes(theirs) for customer, theirs in by_customer.items()}) == stored:
            return
        store.notes.swap(stored, wanted)


def forgotten_before(store: Store, ids: Collection[str]) -> dict[str, int]:
    """For each of these customers who has been forgotten, the time before which their events and notes are refused."""

    def look(customers: Customers) -> dict[str, int]:
        tracking = customers.tracking[["erased_before", "forgotten"]].tolist()
        return {
            customer: before for customer, (before, forgotten) in zip(customers.ids, tracking, strict=True) if forgotten
        }

    return read(store, list(ids), Context(), look) if ids else {}

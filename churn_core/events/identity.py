"""One person, one history: which ids are the same customer, and which of them is in use."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from churn_core.events.ids import spelt_otherwise, usual_spelling
from churn_core.events.log import EventLog
from churn_core.events.notes import LINKS, Note, Notes
from churn_core.events.refunds import with_refunds_placed

MAX_IDS = 50
"""The most ids that one person may have. Without a limit, a shared till or a test account would join everyone."""


class LinkedIds(NamedTuple):
    """The ids of one person."""

    ids: list[str]
    links: list[Note]
    """The links that could decide the id in use: the latest alias, or if there is none, every link by e-mail."""
    since: int
    """The time of the earliest link."""

    @property
    def id_in_use(self) -> str:
        return max(self.links, key=_latest).customer


def _latest(link: Note) -> tuple[int, str, str]:
    return link.time, link.customer, link.name


def links_among(notes: Iterable[Note]) -> list[Note]:
    """The notes that join two ids, the earliest first."""
    return sorted((note for note in notes if note.kind in LINKS), key=_latest)


class Identities:
    """Which ids belong together. Below MAX_IDS, the order in which links are added changes nothing."""

    def __init__(self, groups: Iterable[LinkedIds] = ()) -> None:
        self.groups = {customer: group for group in groups for customer in group.ids}

    @staticmethod
    def of(notes: Iterable[Note]) -> "Identities":
        identities = Identities()
        identities.link(notes)
        return identities

    def link(self, notes: Iterable[Note]) -> list[Note]:
        """Adds the links among these notes, the earliest first. Returns the links that were refused for passing
        MAX_IDS."""
        return [link for link in links_among(notes) if not self._add(link)]

    def _add(self, link: Note) -> bool:
        groups = [self.groups.get(end) or LinkedIds([end], [], link.time) for end in (link.customer, link.name)]
        if len(ids := {*groups[0].ids, *groups[1].ids}) > MAX_IDS:
            return False
        links = [*groups[0].links, *groups[1].links, link]
        aliases = [each for each in links if each.kind == "alias"]
        deciding = [max(aliases, key=_latest)] if aliases else sorted(Notes(links).all())
        self.groups |= dict.fromkeys(
            ids, LinkedIds(sorted(ids), deciding, min(link.time, groups[0].since, groups[1].since))
        )
        return True

    def id_in_use(self, customer: str) -> str:
        group = self.groups.get(usual := usual_spelling(customer))
        return group.id_in_use if group else usual

    def renames(self, customers: list[str]) -> dict[str, str]:
        """Maps each of these ids that has been merged away, or is spelt unusually, to the id in use."""
        candidates = [
            *spelt_otherwise(customers),
            *(filter(self.groups.__contains__, customers) if self.groups else ()),
        ]
        return {customer: in_use for customer in candidates if (in_use := self.id_in_use(customer)) != customer}


def merged(log: EventLog, identities: Identities | None = None) -> EventLog:
    """The log with each person under one id, and each refund under its order's customer.

    The log's own links are used unless `identities` is given. A refund that names no customer is left out if its order
    is not in the log.
    """
    placed = with_refunds_placed(log.renamed((identities or Identities.of(log.notes)).renames(log.customers)))[0]
    have_rows = np.flatnonzero(np.bincount(placed.owners))
    return placed if len(have_rows) == len(placed.customers) else placed.of(have_rows)

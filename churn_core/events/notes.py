"""What is said about a customer in words: their other ids, their details, and what the team did. No model sees it."""

from collections.abc import Iterable
from typing import Literal, get_args

import msgspec

ActionKind = Literal["contacted", "snoozed", "dismissed", "lost", "reopened", "assigned", "undone"]
NoteKind = Literal["alias", "email", "unmerge", "shared", "detail", ActionKind]
LINKS = ("alias", "email")
"""The kinds of note that join two ids. The shop states an `alias`, and an `email` is inferred from a record."""
LINK_BLOCKS = ("unmerge", "shared")
"""The kinds of note that keep an id from being joined. A `shared` note is derived for an address that many ids have."""
IDENTITY = (*LINKS, *LINK_BLOCKS)
ACTIONS: tuple[ActionKind, ...] = get_args(ActionKind)
CHECKOUT_EMAIL = "checkout_email"
"""The detail that holds the address last typed on an order. It is shown only if the account has no address."""
CANCEL_REASON = "cancel_reason"
"""The detail that holds the reason for the latest cancellation that gave one."""
INVOLUNTARY = "payment_failed"


class Note(msgspec.Struct, array_like=True, frozen=True, order=True, gc=False):
    """A vendor's order makes half a dozen of these, and a struct is much quicker to make than a named tuple."""

    customer: str
    kind: NoteKind
    name: str
    """The other id, the detail's field, the campaign, the end of a snooze, the reason for a loss, or the new owner."""
    time: int
    value: str = ""
    """The detail's value, or what the team wrote."""
    by: str = ""
    """The member of the team who took an action."""
    action_id: str = ""
    """An action that is sent twice with one id counts once. An `undone` note has the id of what it takes back."""
    previous_owner: str = ""

    def under(self, customer: str) -> "Note":
        """The same note about another id."""
        return msgspec.structs.replace(self, customer=customer)

    @property
    def subject(self) -> tuple[object, ...]:
        """Only one of the notes with the same subject counts. Each action has a subject of its own, so all count."""
        if self.kind not in ACTIONS:
            return self.customer, self.kind, self.name
        return (self.customer, self.kind, self.action_id) if self.action_id else (self,)

    @property
    def ids(self) -> tuple[str, ...]:
        """The ids that the note is about."""
        return (self.customer, self.name) if self.kind in LINKS else (self.customer,)


class Notes:
    """The notes that count, whatever order they are added in."""

    def __init__(self, notes: Iterable[Note] = ()) -> None:
        self._by_subject: dict[tuple[object, ...], Note] = {}
        self.add(notes)

    def add(self, notes: Iterable[Note]) -> None:
        for note in notes:
            known = self._by_subject.setdefault(subject := note.subject, note)
            # The latest note counts, but for links by e-mail. Every order repeats its link, so if the latest counted,
            # two ids that share an address would take turns as the id in use. A repeated action keeps its first time.
            first_counts = note.kind == "email" or note.action_id
            self._by_subject[subject] = min(known, note) if first_counts else max(known, note)

    def all(self) -> list[Note]:
        return list(self._by_subject.values())

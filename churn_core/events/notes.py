"""What is said about a customer in words: their other ids, their details, and what the team did. No model sees it."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

NoteKind = Literal["alias", "email", "detail", "contacted", "snoozed", "dismissed", "reopened"]
LINKS = ("alias", "email")
"""The kinds of note that join two ids. The shop states an `alias`, and an `email` is inferred from a record."""
ACTIONS = ("contacted", "snoozed", "dismissed", "reopened")


class Note(NamedTuple):
    customer: str
    kind: NoteKind
    name: str
    """The other id, the detail's field, the campaign, or the end of a snooze."""
    time: int
    value: str = ""
    """The detail's value, or what the team wrote."""

    @property
    def subject(self) -> tuple[str, str, str, int]:
        """Only one of the notes with the same subject counts. Each action has a subject of its own, so all count."""
        return self.customer, self.kind, self.name, self.time * (self.kind in ACTIONS)


class Notes:
    """The notes that count, whatever order they are added in."""

    def __init__(self, notes: Iterable[Note] = ()) -> None:
        self._by_subject: dict[tuple[str, str, str, int], Note] = {}
        self.add(notes)

    def add(self, notes: Iterable[Note]) -> None:
        for note in notes:
            known = self._by_subject.setdefault(subject := note.subject, note)
            # The latest note counts, but for links by e-mail. Every order repeats its link, so if the latest counted,
            # two ids that share an address would take turns as the id in use.
            self._by_subject[subject] = min(known, note) if note.kind == "email" else max(known, note)

    def all(self) -> list[Note]:
        return list(self._by_subject.values())

"""The archive's list of imports and details files. Their rows carry their numbers, so that each can be taken back."""

from pathlib import Path
from typing import Literal

import msgspec

from churn_core.errors import UserError
from churn_core.times import FOREVER, NEVER
from churn_io.disk import write_whole

State = Literal["being archived", "being loaded", "counts", "being undone", "undone"]
"""An import passes through these in turn. Once it is `being loaded`, it can be finished from the archive alone."""


def live_number(number: int) -> int:
    """The number that the archive gives the rows which came live from a shop, after this import of its history.

    Zero stands for no import, as with a vendor's webhook. Like those of all rows from topics, the numbers are not
    positive, and -1 is taken.
    """
    return -2 - number


class Import(msgspec.Struct, kw_only=True):
    id: int = 0
    kind: Literal["events", "details"]
    files: list[str]
    at: str
    summary: str
    """What it added, changed and refused."""
    until: int = NEVER
    """How far its orders reach in stream time."""
    version: int = NEVER
    """The version that its orders were given."""
    currency: str | None = None
    state: State = "counts"
    checksum: int = 0
    """The same files with the same contents have the same checksum."""
    alerts: bool = False
    """Whether those whom it puts at risk are raised, because it carries the history on."""
    clock: int = FOREVER
    """Where the clock stood before it."""
    false_raises: int = 0
    raised_again: int = 0
    """These two count the alerts that its undoing has corrected."""

    @property
    def carries_on(self) -> bool:
        """Whether it is a later export, which reaches past the history that was stored before it."""
        return NEVER < self.clock < self.until

    @property
    def is_partly_in_redis(self) -> bool:
        return self.state in ("being loaded", "being undone")

    @property
    def outcome(self) -> str:
        if self.state == "undone" and (self.false_raises or self.raised_again):
            return (
                f"False alerts that had been sent, and are now cleared: {self.false_raises:,}. "
                f"Alerts that it had cleared, and that are raised again: {self.raised_again:,}."
            )
        if self.state == "undone":
            return "No alert had to be corrected."
        if self.state == "being archived":
            return "It has not finished, and none of it counts yet. If it was stopped, import the same files again."
        if self.is_partly_in_redis:
            return f"It is still {self.state}. If that was stopped, the running trainer finishes it."
        return self.summary


class Imports:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "imports.json"
        self.lock = folder / ".importing"
        """Whoever imports, undoes or splits customers holds this lock."""

    def _all(self) -> list[Import]:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=list[Import]) if self._file.exists() else []
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UserError(f"{self._file} is damaged ({error}). Restore it from a backup.") from None

    def listed(self) -> list[Import]:
        """Those that can be undone, oldest first."""
        return [entry for entry in self._all() if entry.state != "undone"]

    def numbered(self, number: int) -> Import | None:
        return next((entry for entry in self._all() if entry.id == number), None)

    def withdrawn(self) -> list[int]:
        """The numbers whose rows do not count, even if a file that holds them comes back from a backup."""
        numbers = [entry.id for entry in self._all() if entry.state not in ("being loaded", "counts")]
        return [*numbers, *map(live_number, numbers)]

    def save(self, entry: Import) -> None:
        """Store a changed entry, or give a new one the next number."""
        entries = {each.id: each for each in self._all()}
        entry.id = entry.id or max(entries, default=0) + 1
        write_whole(self._file, msgspec.json.format(msgspec.json.encode([*(entries | {entry.id: entry}).values()])))

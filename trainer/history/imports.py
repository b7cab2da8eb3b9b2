"""The archive's list of imports and details files. Their rows carry their numbers, so that each can be taken back."""

from pathlib import Path
from typing import Literal

import msgspec

from churn_core.errors import UserError
from churn_core.times import NEVER
from churn_io.disk import write_whole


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
    state: Literal["counts", "being undone", "undone"] = "counts"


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

    def withdrawn(self) -> list[int]:
        """The numbers whose rows do not count, even if a file that holds them comes back from a backup."""
        return [entry.id for entry in self._all() if entry.state != "counts"]

    def save(self, entry: Import) -> None:
        """Store a changed entry, or give a new one the next number."""
        entries = {each.id: each for each in self._all()}
        entry.id = entry.id or max(entries, default=0) + 1
        write_whole(self._file, msgspec.json.format(msgspec.json.encode([*(entries | {entry.id: entry}).values()])))

"""DATA_DIR/pull: how far `pull` has got, what the shop gave lately, and any history that is not yet imported."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from churn_core.arrays import Structs
from churn_core.errors import UserError
from churn_core.times import DAY, NEVER
from churn_io.disk import write_whole
from churn_io.process import NotYet
from stream_app.receive.records import Record

RECENT = 28 * DAY
"""An audit asks the shop for this much again. Stripe keeps its events for 30 days."""
READING = 1
"""Raise this when the vendors' readers change what old records mean. Each shop's history is then fetched again."""

Answer = Literal["", "add", "replace", "keep"]
"""What to do with a history in spite of any doubts: add it to what is stored, or let it replace an earlier shop's.

Of orders that the shop has deleted, "add" imports their deletion, and "keep" lets them go on counting.
"""
LISTED_ORDER = np.dtype([("id", "<i8"), ("placed_at", "<i8"), ("listed_at", "<i8")])


class Round(msgspec.Struct):
    """One reading of everything that has changed since a time."""

    started: int
    since: int
    places: dict[str, Any] = {}
    """Where the next page starts, for each collection that has been begun. None marks one that is finished."""
    rows: dict[str, int] = {}
    clock_behind: int = 0
    """The most by which the shop's clock was behind ours at any page."""


class Cursor(msgspec.Struct):
    shop: str
    stage: Literal["history", "changes during the history", "import", "following"] = "history"
    until: int = NEVER
    """The start of the last finished round. Every change before then has been fetched."""
    clock_behind: int = 0
    """How far the shop's clock was behind ours in that round. The next round reaches back by that much more."""
    audited_at: int = NEVER
    """The start of the last finished round that reached back over all the RECENT days."""
    latest_order: int = NEVER
    """When the latest order that the shop has given was placed."""
    round: Round | None = None
    history_bytes: int = 0
    limitation: str = ""
    """What the key could not read of the history, or what a database has taken back that still counts."""
    left_out: dict[str, int] = {}
    """How many of the history's records made no event, by the reason."""
    reading: int = 0
    is_repeat: bool = False
    """Whether this history only puts right one that was imported before. It then asks nothing, and raises nobody."""
    import_number: int = 0
    id_prefix: str = ""
    answers: int = 0
    """A hash of the answers under which all of a database's rows were last read."""

    def plan_audit(self, now: int, every: int) -> None:
        """Make the next round an audit, unless the last one was less than `every` ago."""
        if not 0 <= now - self.audited_at < every:
            self.audited_at = NEVER


class Questions(msgspec.Struct, frozen=True):
    """What the owner must settle before the history, or the deletion of some orders, is imported."""

    statuses: list[str] = []
    currency: str = ""
    other_currencies: list[str] = []
    doubts: list[str] = []
    may_replace: bool = False
    answer: Answer = ""
    deleted: dict[int, int] = {}
    """When each order that the shop has deleted was placed, by the shop's id for it."""

    @property
    def are_open(self) -> bool:
        return bool(self.statuses or self.other_currencies or self.doubts) and not self.answer


class PullFolder:
    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "pull"
        self._cursor = self._path / "cursor.json"
        # A backup leaves out the files whose names begin with a dot.
        self.history = self._path / ".history.jsonl"
        self._questions = self._path / ".questions.json"
        self._listed = self._path / ".listed"
        self.rows = self._path / ".rows.csv"
        """A database's result, while a round reads it."""
        self.ledger = self._path / "ledger.bin"
        """Hashes of what a database has given."""

    @contextmanager
    def held(self) -> Iterator[None]:
        """Only one process pulls at a time, so `pull --once` may run beside the service. The other gets NotYet."""
        self._path.mkdir(parents=True, exist_ok=True, mode=0o700)
        with (self._path / ".lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise NotYet from None
            yield

    def read(self, shop: str) -> Cursor:
        """Another shop starts afresh. So does a history whose file is gone, as it is after a restore."""
        try:
            cursor = msgspec.json.decode(self._cursor.read_bytes(), type=Cursor)
        except FileNotFoundError:
            return Cursor(shop, reading=READING)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise UserError(f"{self._cursor} is damaged. Remove it, and `pull` fetches the history again.") from None
        fetched = self.history.stat().st_size if self.history.exists() else 0
        if cursor.reading != READING:
            return Cursor(shop, reading=READING, is_repeat=cursor.stage == "following" and cursor.shop in shop)
        if cursor.shop == shop and cursor.history_bytes <= fetched:
            return cursor
        return Cursor(shop, reading=READING, is_repeat=cursor.is_repeat and cursor.shop == shop)

    def save(self, cursor: Cursor) -> None:
        write_whole(self._cursor, msgspec.json.encode(cursor))
        if cursor.stage == "following":
            self.history.unlink(missing_ok=True)
        if cursor.stage != "import" and not (cursor.stage == "following" and self.questions().deleted):
            self._questions.unlink(missing_ok=True)

    def questions(self) -> Questions:
        try:
            return msgspec.json.decode(self._questions.read_bytes(), type=Questions)
        except (FileNotFoundError, msgspec.DecodeError):
            return Questions()

    def save_questions(self, questions: Questions) -> None:
        write_whole(self._questions, msgspec.json.encode(questions))

    def not_given_before(self, records: list[Record]) -> list[Record]:
        """If the digests are lost or damaged, records are only sent again, and a repeated event counts once."""
        if not records:
            return []
        given = [np.fromfile(file, np.uint64) for file in self._path.glob(".given-*")]
        return list(compress(records, ~np.isin(_digests(records), np.concatenate([_digests([]), *given]))))

    def note_given(self, records: list[Record], now: int) -> None:
        """Each day has a file with a digest of each record that the shop first gave on it."""
        with (self._path / f".given-{now // DAY}").open("ab") as file:
            file.write(_digests(records).tobytes())

    def forget_given_before(self, at: int) -> None:
        for file in self._path.glob(".given-*"):
            if int(file.name.removeprefix(".given-")) < at // DAY:
                file.unlink()

    def note_listed(self, orders: list[tuple[int, int, int]]) -> None:
        """Each is a LISTED_ORDER, which says nothing about its customer."""
        with self._listed.open("ab") as file:
            file.write(np.array(orders, LISTED_ORDER).tobytes())

    def listed(self) -> Structs:
        """The latest note of each order."""
        notes = np.fromfile(self._listed, LISTED_ORDER)[::-1] if self._listed.exists() else np.zeros(0, LISTED_ORDER)
        return notes[np.unique(notes["id"], return_index=True)[1]]

    def save_listed(self, orders: Structs) -> None:
        write_whole(self._listed, orders.tobytes())

    def add_to_history(self, cursor: Cursor, messages: list[bytes]) -> None:
        """Whatever was written after the cursor was last saved is cut off first, since it may end in half a line."""
        try:
            with self.history.open("ab") as file:
                file.truncate(cursor.history_bytes)
                size = file.write(b"".join(message + b"\n" for message in messages))
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise UserError(f"Cannot write {self.history}: {error.strerror}.") from None
        cursor.history_bytes += size


def _digests(records: list[Record]) -> NDArray[np.uint64]:
    return np.array([xxh3_64_intdigest(record.value) for record in records], np.uint64)

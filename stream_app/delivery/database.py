"""The SQLite file in which alerts wait: its tables, its migration, and the erasure of forgotten customers from it."""

import hashlib
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from churn_core.alerts.alert import Alert, decode_alert, encode_alert, source_of
from churn_core.errors import UserError
from churn_core.times import parse_iso
from churn_io.store.keys import digest_of
from churn_io.tombstones import Tombstone

QUEUE_FORMAT = 2
FILE = "deliveries.sqlite"
ERASE_PERSON = "body = NULL, customer = NULL, profile = NULL"
"""The part of an UPDATE that removes everything personal from a row."""

_FORMAT_1 = """
CREATE TABLE IF NOT EXISTS deliveries (
    sink TEXT, id TEXT, customer TEXT, sequence INTEGER, raised INTEGER, value REAL, body BLOB,
    state TEXT DEFAULT 'waiting',  -- or another of queue.STATES
    attempts INTEGER DEFAULT 0,  -- requests that may have arrived
    next_at INTEGER DEFAULT 0, stale_at INTEGER, ended_at INTEGER,
    PRIMARY KEY (sink, id)
);
CREATE INDEX IF NOT EXISTS by_value ON deliveries (sink, state, raised, value);
CREATE INDEX IF NOT EXISTS by_end ON deliveries (sink, state, ended_at);
CREATE INDEX IF NOT EXISTS by_customer ON deliveries (customer);
CREATE TABLE IF NOT EXISTS profiles (  -- what SYNC_PROFILES last wrote, or when it found no such profile
    sink TEXT, digest BLOB, fingerprint BLOB, missed_at INTEGER, PRIMARY KEY (sink, digest)
);
CREATE TABLE IF NOT EXISTS mails (id TEXT PRIMARY KEY);  -- the weekly mails that the server has taken
"""
_FORMAT_2 = (
    "ALTER TABLE deliveries ADD refusals INTEGER DEFAULT 0",  # failures for which this alert is to blame
    "ALTER TABLE deliveries ADD closes TEXT",  # on a clear, the id of its raise
    "ALTER TABLE deliveries ADD fingerprint BLOB",
    "ALTER TABLE deliveries ADD topic_partition INTEGER",
    "ALTER TABLE deliveries ADD topic_offset INTEGER",
    "ALTER TABLE deliveries ADD profile TEXT",  # the address or id by which a CRM knows the customer
    "ALTER TABLE deliveries ADD backfill INTEGER DEFAULT 0",
    "CREATE INDEX by_profile ON deliveries (sink, profile) WHERE profile IS NOT NULL",
    "CREATE TABLE sinks (sink TEXT PRIMARY KEY, started_at INTEGER)",
    "CREATE INDEX by_raise ON deliveries (sink, closes) WHERE state = 'waiting'",
    "CREATE TABLE erased (digest TEXT PRIMARY KEY, erased_before INTEGER, sequence INTEGER)",
)


def fingerprint_of(alert: Alert) -> bytes:
    return hashlib.sha256(encode_alert(alert)).digest()[:8]


@contextmanager
def open_database(data_dir: Path) -> Iterator[sqlite3.Connection]:
    """Any SQLite error, whether at the opening or within the block, becomes one message that names the file."""
    data_dir.mkdir(parents=True, exist_ok=True)
    file = data_dir / FILE
    try:
        with closing(sqlite3.connect(file, timeout=30)) as database:
            if _format(database) > QUEUE_FORMAT:
                raise UserError(f"{file} is from a newer churnwatch.")
            if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])
            database.executescript(f"PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON; {_FORMAT_1}")
            _migrate(database)
            yield database
    except sqlite3.OperationalError as error:
        raise UserError(f"Cannot use the delivery queue {file}: {error}.") from None
    except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
        raise UserError(
            f"The delivery queue {file} is damaged ({error}). Stop `deliver`, remove {FILE} and any {FILE}-wal, "
            "and start it again: it refills the queue from the alerts topic."
        ) from None


def copy_finished(data_dir: Path, to: Path, published: set[str]) -> set[str]:
    """Copy the queue for a backup, without its unfinished alerts. Gives their ids, and any `published` that it lacks.

    After a restore those alerts come by the topic again, and only the destinations that have not had them take them.
    """
    with open_database(data_dir) as database:
        database.execute("VACUUM INTO ?", (str(to / FILE),))
    with open_database(to) as copy, copy:
        known = {identity for (identity,) in copy.execute("SELECT id FROM deliveries")}
        unfinished = copy.execute("DELETE FROM deliveries WHERE state IN ('waiting', 'parked') RETURNING id")
        return {identity for (identity,) in unfinished} | (published - known)


def erased_in(data_dir: Path) -> dict[str, tuple[int, int]]:
    """For the hash of each forgotten id, the time before which it is erased, and its last sequence."""
    with open_database(data_dir) as database:
        rows = database.execute("SELECT digest, erased_before, sequence FROM erased")
        return {digest: (before, sequence) for digest, before, sequence in rows}


def _format(database: sqlite3.Connection) -> int:
    number: int = database.execute("PRAGMA user_version").fetchone()[0]
    return number


def _migrate(database: sqlite3.Connection) -> None:
    with database:
        database.execute("BEGIN IMMEDIATE")
        if _format(database) == QUEUE_FORMAT:
            return
        for statement in _FORMAT_2:
            database.execute(statement)
        for row, body in database.execute("SELECT rowid, body FROM deliveries WHERE body IS NOT NULL").fetchall():
            alert = decode_alert(body)
            values = alert.data.alert_id or None, fingerprint_of(alert), row
            database.execute("UPDATE deliveries SET closes = ?, fingerprint = ? WHERE rowid = ?", values)
        database.execute(f"PRAGMA user_version = {QUEUE_FORMAT}")


class Erasures:
    """Keeps forgotten customers' alerts out of the queue, and out of its files."""

    def __init__(self, database: sqlite3.Connection, group: str) -> None:
        self._database = database
        self._group = group

    def is_erased(self, alert: Alert) -> bool:
        """True for an alert from before its customer was forgotten. A customer who comes back gets new alerts."""
        # A tombstone's key is hashed with the workers' group, which the alert names. A second `deliver`, for another
        # destination, runs under a different group.
        groups = self._group, alert.source.removeprefix(source_of(""))
        query = "SELECT erased_before, sequence FROM erased WHERE digest IN (?, ?)"
        found = self._database.execute(query, [digest_of(group, alert.subject.encode()) for group in groups]).fetchall()
        return any(alert.data.sequence <= sequence or parse_iso(alert.time) < before for before, sequence in found)

    def add(self, tombstones: Mapping[str, Tombstone], now: int) -> int:
        """Records the tombstones, and erases their customers' alerts. Gives the number of unsent alerts dropped."""
        with self._database as database:
            added = database.executemany(
                "INSERT INTO erased VALUES (?1, ?2, ?3) "
                "ON CONFLICT (digest) DO UPDATE SET erased_before = ?2, sequence = ?3 WHERE erased_before < ?2",
                [(digest, each.before, each.sequence) for digest, each in tombstones.items()],
            )
            if added.rowcount <= 0:
                return 0
            bodies = database.execute("SELECT rowid, state, body FROM deliveries WHERE body IS NOT NULL")
            rows = [(row, state) for row, state, body in bodies if self.is_erased(decode_alert(body))]
            query = f"UPDATE deliveries SET {ERASE_PERSON} WHERE rowid = ?"
            database.executemany(query, [(row,) for row, _ in rows])
            unsent = [(now, row) for row, state in rows if state != "sent"]
            database.executemany("UPDATE deliveries SET state = 'dropped', ended_at = ? WHERE rowid = ?", unsent)
        # SQLite keeps old copies of rows in rearranged pages and in the write-ahead file, so both are rewritten.
        self._database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")
        return len(unsent)

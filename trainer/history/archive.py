"""The archive: every event, note and alert, and the offsets up to which the topics are archived."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_core.alerts.alert import Alert
from churn_core.events.identity import Identities
from churn_core.events.ids import stable_fractions
from churn_core.events.log import EventLog
from churn_core.events.notes import ACTIONS, LINKS, Note, Notes
from churn_core.events.refunds import NO_CUSTOMER, with_refunds_placed
from churn_io.disk import write_whole
from churn_io.kafka import Offsets
from churn_io.settings import Settings
from churn_io.tombstones import Tombstone, newer
from trainer.history.coverage import ArchivedOffsets, Gaps
from trainer.history.parquet_store import FILE_ROWS, Origin, ParquetStore, locked
from trainer.history.tables import (
    alerts_in,
    events_in,
    notes_in,
    table_of_alerts,
    table_of_events,
    table_of_notes,
    upgraded_events,
    without_rows_of,
)
from trainer.history.tombstones import Tombstones


class Archive:
    def __init__(self, settings: Settings) -> None:
        self.folder = settings.data_dir / "archive"
        self._group = settings.group
        self.event_files = ParquetStore(self.folder / "events", upgraded_events)
        self.alert_files = ParquetStore(self.folder / "alerts")
        self.note_files = ParquetStore(self.folder / "notes")
        self.stores = self.event_files, self.note_files, self.alert_files
        self.offsets_file = self.folder / "offsets.json"
        self.gaps = Gaps(self.folder)

    def tombstones(self) -> Tombstones:
        return Tombstones(self.folder / "forgotten.json", self._group)

    def add_events(self, log: EventLog, origin: Origin = None, *, only_new: bool = False) -> int:
        """Gives the number of rows added. `only_new` leaves out rows that are here already, by a full scan."""
        with locked(self.folder / ".erasing"):
            log = self.tombstones().allowed(log)
            added = 0
            for start in range(0, len(log), FILE_ROWS):
                part = slice(start, start + FILE_ROWS)
                rows = EventLog(log.customers, log.owners[part], log.rows[part], log.names, log.values)
                added += _add(self.event_files, table_of_events(rows), origin, only_new=only_new)
            return added

    def add_notes(self, log: EventLog, origin: Origin = None, *, only_new: bool = False) -> int:
        with locked(self.folder / ".erasing"):
            return _add(
                self.note_files, table_of_notes(self.tombstones().allowed(log).notes), origin, only_new=only_new
            )

    def settle_currency(self, offered: str, ask_redis: Callable[[str], str]) -> str:
        """Gives the shop's currency. Redis is asked only the first time, so archiving goes on while Redis is down."""
        if not self.currency():
            self.folder.mkdir(parents=True, exist_ok=True)
            write_whole(self.folder / "currency.txt", ask_redis(offered).encode())
        return self.currency()

    def currency(self) -> str:
        return file.read_text().strip() if (file := self.folder / "currency.txt").exists() else ""

    def add_alerts(self, alerts: list[Alert], origin: Origin = None, *, only_new: bool = False) -> int:
        with locked(self.folder / ".erasing"):
            table = table_of_alerts(alerts)
            allowed = table.filter(pc.invert(self.tombstones().erased(table)))
            return _add(self.alert_files, allowed, origin, only_new=only_new)

    def erase(self, forgotten: Mapping[str, Tombstone]) -> int:
        """Gives the number of rows removed. Tombstones are saved last, so an interrupted erasure is done again."""
        with locked(self.folder / ".erasing"):
            tombstones = self.tombstones()
            if not (new := newer(forgotten, tombstones.entries)):
                return 0
            tombstones.entries |= new
            removed = sum(files.remove(tombstones.erased) for files in self.stores)
            tombstones.save()
            return removed

    def check(self, *, thorough: bool) -> None:
        """Sets damaged files aside, and records them and any missing files for the archiver to refill."""
        with locked(self.folder / ".erasing"):
            for files in self.stores:
                if not files.check(thorough=thorough):
                    continue
                # A file has come back from a backup, perhaps with someone in it who has since been forgotten.
                self.gaps.save()
                if (tombstones := self.tombstones()).entries:
                    files.remove(tombstones.erased)

    def expire(self, before: int) -> None:
        """Removes old events, alerts and the team's work. Aliases and details stay, as they do not go out of date."""

        def old(table: pa.Table) -> pa.ChunkedArray:
            return pc.less(table["timestamp"].cast(pa.int64()), before)

        self.event_files.remove(old)
        self.alert_files.remove(old)
        self.note_files.remove(lambda table: pc.and_(old(table), pc.is_in(table["kind"], pa.array(ACTIONS))))

    def notes(self) -> list[Note]:
        """The notes that no later note has replaced, under the customer ids that they came with."""
        return Notes(note for table in self.note_files.tables() for note in notes_in(table)).all()

    def identities(self) -> Identities:
        tables = (table.filter(pc.is_in(table["kind"], pa.array(LINKS))) for table in self.note_files.tables())
        return Identities.of(Notes(note for table in tables for note in notes_in(table)).all())

    def events(self, low: float = 0.0, high: float = 1.0) -> EventLog:
        """The events of the customers whose id hashes to a fraction in [low, high), after merging their aliases.

        A row may come twice. That is harmless, because a customer's window counts it once.
        """
        identities = self.identities()

        def parts() -> Iterator[EventLog]:
            for table in self.event_files.tables():
                log = events_in(table)
                log = log.renamed(identities.renames(log.customers))
                fraction = stable_fractions(log.customers, "sample")
                unplaced = np.array([customer == NO_CUSTOMER for customer in log.customers], np.bool_)
                yield log.of(np.flatnonzero((fraction >= low) & (fraction < high) | unplaced))

        return with_refunds_placed(EventLog.join(parts()))[0]

    def sample(self, most_rows: int) -> EventLog:
        """All the events of a sample of customers, which has about `most_rows` rows at most."""
        return self.events(high=most_rows / max(self.event_files.rows(), 1))

    def customer_ranges(self, most_rows: int) -> list[tuple[float, float]]:
        """Arguments for `events` that together cover every customer, each with about `most_rows` rows at most."""
        edges = np.linspace(0, 1, 2 + self.event_files.rows() // most_rows).tolist()
        return list(pairwise(edges))

    def alerts(self) -> Iterator[Alert]:
        """The alerts come in no order, and some may come twice."""
        for table in self.alert_files.tables():
            yield from alerts_in(table)

    def offsets(self) -> Offsets:
        return ArchivedOffsets.read(self.offsets_file).offsets


def _add(files: ParquetStore, table: pa.Table, origin: Origin, *, only_new: bool) -> int:
    for stored in files.tables() if only_new and len(table) else ():
        table = without_rows_of(stored, table)
    files.add(table, origin)
    return len(table)

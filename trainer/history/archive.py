"""The data directory: every event, every alert, and how far into the topics they reach."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_core.alerts.alert import Alert
from churn_core.events.log import EventLog
from churn_core.shares import stable_fractions
from churn_io.kafka import Offsets
from churn_io.settings import Settings
from churn_io.tombstones import Tombstone, newer
from trainer.history.gaps import Gaps
from trainer.history.manifest import Origin
from trainer.history.parquet_store import FILE_ROWS, ParquetStore, locked
from trainer.history.reach import Reach
from trainer.history.tables import alerts_in, events_in, table_of_alerts, table_of_events
from trainer.history.tombstones import Tombstones


class Archive:
    def __init__(self, settings: Settings) -> None:
        self.folder, self._group = settings.data_dir / "archive", settings.group
        self.event_files, self.alert_files = ParquetStore(self.folder / "events"), ParquetStore(self.folder / "alerts")
        self.stores = self.event_files, self.alert_files
        self.reach_file, self.gaps = self.folder / "offsets.json", Gaps(self.folder)

    def tombstones(self) -> Tombstones:
        return Tombstones(self.folder / "forgotten.json", self._group)

    def add_events(self, log: EventLog, origin: Origin = None, *, only_new: bool = False) -> int:
        """Gives the rows added. Leaving out those that are here already takes a pass over the archive."""
        with locked(self.folder / ".erasing"):
            log, added = self.tombstones().allowed(log), 0
            for start in range(0, len(log), FILE_ROWS):
                part = slice(start, start + FILE_ROWS)
                rows = EventLog(log.customers, log.owners[part], log.rows[part], log.names, log.values)
                added += _add(self.event_files, table_of_events(rows), origin, only_new=only_new)
            return added

    def add_alerts(self, alerts: list[Alert], origin: Origin = None, *, only_new: bool = False) -> int:
        with locked(self.folder / ".erasing"):
            table = table_of_alerts(alerts)
            allowed = table.filter(pc.invert(self.tombstones().erased(table)))
            return _add(self.alert_files, allowed, origin, only_new=only_new)

    def erase(self, forgotten: Mapping[str, Tombstone]) -> int:
        """The list is saved last, so an erasure that was cut short is done again. Gives the rows removed."""
        with locked(self.folder / ".erasing"):
            tombstones = self.tombstones()
            if not (new := newer(forgotten, tombstones.entries)):
                return 0
            tombstones.entries |= new
            removed = sum(files.remove(tombstones.erased) for files in self.stores)
            tombstones.save()
            return removed

    def check(self, *, thorough: bool) -> None:
        """Set damaged files aside, and note them and missing ones for the archiver to refill."""
        with locked(self.folder / ".erasing"):
            for files in self.stores:
                if not files.check(thorough=thorough):
                    continue
                # A file has come back from a backup, perhaps with someone in it who has since been forgotten.
                self.gaps.save()
                if (tombstones := self.tombstones()).entries:
                    files.remove(tombstones.erased)

    def expire(self, before: int) -> None:
        for files in self.stores:
            files.remove(lambda table: pc.less(table["timestamp"].cast(pa.int64()), before))

    def events(self, low: float = 0.0, high: float = 1.0) -> EventLog:
        """The events of the customers whose stable fraction lies in [low, high). Windows count repeated rows once."""

        def parts() -> Iterator[EventLog]:
            for table in self.event_files.tables():
                log = events_in(table)
                fraction = stable_fractions(log.customers, "sample")
                yield log.of(np.flatnonzero((fraction >= low) & (fraction < high)))

        return EventLog.join(parts())

    def sample(self, most_rows: int) -> EventLog:
        """Whole customers, with about this many rows at most."""
        return self.events(high=most_rows / max(self.event_files.rows(), 1))

    def passes(self, most_rows: int) -> list[tuple[float, float]]:
        """Ranges of stable fractions that cover everyone, each with about this many rows at most."""
        edges = np.linspace(0, 1, 2 + self.event_files.rows() // most_rows).tolist()
        return list(pairwise(edges))

    def alerts(self) -> Iterator[Alert]:
        """In no order, and perhaps with repeats."""
        for table in self.alert_files.tables():
            yield from alerts_in(table)

    def offsets(self) -> Offsets:
        return Reach.read(self.reach_file).offsets


def _add(files: ParquetStore, table: pa.Table, origin: Origin, *, only_new: bool) -> int:
    table = files.without_repeats(table) if only_new else table
    files.add(table, origin)
    return len(table)

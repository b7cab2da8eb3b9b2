"""The data directory: every event, every alert, and how far into the topics they reach."""

from collections.abc import Iterator
from itertools import pairwise

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_core.alerts.alert import Alert
from churn_core.events.log import EventLog
from churn_core.shares import stable_fractions
from churn_io.disk import write_whole
from churn_io.kafka import Offsets
from churn_io.monitor.erasure import Tombstone
from churn_io.settings import Settings
from trainer.history.parquet_store import ARCHIVE_FORMAT, FILE_ROWS, ParquetStore, locked
from trainer.history.tables import alerts_in, events_in, table_of_alerts, table_of_events
from trainer.history.tombstones import Tombstones


class _Reach(msgspec.Struct):
    format: int
    offsets: list[tuple[str, int, int]]


class Archive:
    def __init__(self, settings: Settings) -> None:
        self.folder, self._group = settings.data_dir / "archive", settings.group
        self.event_files, self.alert_files = ParquetStore(self.folder / "events"), ParquetStore(self.folder / "alerts")
        self._reach = self.folder / "offsets.json"

    def tombstones(self) -> Tombstones:
        return Tombstones(self.folder / "forgotten.json", self._group)

    def add_events(self, log: EventLog) -> None:
        with locked(self.folder / ".erasing"):
            log = self.tombstones().allowed(log)
            for start in range(0, len(log), FILE_ROWS):
                part = slice(start, start + FILE_ROWS)
                rows = EventLog(log.customers, log.owners[part], log.rows[part], log.names, log.values)
                self.event_files.add(table_of_events(rows))

    def add_alerts(self, alerts: list[Alert]) -> None:
        with locked(self.folder / ".erasing"):
            table = table_of_alerts(alerts)
            self.alert_files.add(table.filter(pc.invert(self.tombstones().erased(table))))

    def erase(self, forgotten: dict[str, Tombstone]) -> int:
        """The list is saved last, so an erasure that was cut short is done again. Gives the rows removed."""
        with locked(self.folder / ".erasing"):
            tombstones = self.tombstones()
            if forgotten.items() <= tombstones.entries.items():
                return 0
            tombstones.entries |= forgotten
            removed = sum(files.remove(tombstones.erased) for files in (self.event_files, self.alert_files))
            tombstones.save()
            return removed

    def expire(self, before: int) -> None:
        for files in (self.event_files, self.alert_files):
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
        if not self._reach.exists():
            return {}
        reach = msgspec.json.decode(self._reach.read_bytes(), type=_Reach)
        return {(topic, partition): offset for topic, partition, offset in reach.offsets}

    def set_offsets(self, offsets: Offsets) -> None:
        reach = _Reach(ARCHIVE_FORMAT, [(*partition, offset) for partition, offset in offsets.items()])
        write_whole(self._reach, msgspec.json.encode(reach))

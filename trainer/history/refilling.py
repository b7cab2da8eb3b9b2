"""Which lost files the topics are read again for, and what is still missing afterwards."""

from msgspec.structs import replace

from churn_core.times import NEVER, format_iso
from churn_io.kafka import Offsets
from trainer.history.manifest import Entry, Origin
from trainer.history.parquet_store import ParquetStore


def origin_of(offsets: Offsets) -> dict[str, int]:
    return {f"{topic}:{number}": offset for (topic, number), offset in offsets.items()}


def disown_topic(files: ParquetStore, topic: str) -> None:
    """The topic has been made anew, so its offsets no longer lead to these files' rows."""
    with files.manifest() as manifest:
        for entries in (manifest.files, manifest.lost):
            for name, entry in entries.items():
                if any(partition.rpartition(":")[0] == topic for partition in entry.origin or ()):
                    entries[name] = replace(entry, origin=None)


class Refill:
    """The losses of one folder of the archive, as they stood when this was made."""

    def __init__(self, files: ParquetStore) -> None:
        self._files, self.added = files, 0
        with files.manifest() as manifest:
            self._lost, self._unverified = dict(manifest.lost), manifest.unverified

    @property
    def needed(self) -> bool:
        return bool(self._lost) or self._unverified

    def gaps(self, starts: Offsets) -> list[str]:
        """Once the topics have been read again from these offsets."""
        if self.added >= sum(entry.rows for entry in self._lost.values()):
            return []
        return [
            f"{name} was missing or damaged. It held {entry.rows:,} {self._files.folder.name}{_dates(entry)}, and "
            f"Kafka gave back at most {min(self.added, entry.rows):,}."
            for name, entry in self._lost.items()
            if not _is_within(entry.origin, origin_of(starts))
        ]

    def finish(self) -> None:
        with self._files.manifest() as manifest:
            manifest.lost = {name: entry for name, entry in manifest.lost.items() if name not in self._lost}
            manifest.unverified &= not self._unverified


def _is_within(origin: Origin, starts: dict[str, int]) -> bool:
    return origin is not None and all(starts.get(partition, first + 1) <= first for partition, first in origin.items())


def _dates(entry: Entry) -> str:
    return "" if entry.last == NEVER else f" dated {format_iso(entry.first)} to {format_iso(entry.last)}"

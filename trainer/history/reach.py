"""How far into the topics the archive goes."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from churn_io.disk import write_whole
from churn_io.kafka import Offsets
from trainer.history.parquet_store import ARCHIVE_FORMAT

log = logging.getLogger(__name__)


class LastRecord(NamedTuple):
    """The last record archived from a partition. A topic that has been made anew has another at that offset."""

    offset: int
    checksum: int

    @staticmethod
    def of(record: Any) -> "LastRecord":
        content = msgspec.msgpack.encode([record.timestamp, record.key, record.value])
        return LastRecord(record.offset, xxh3_64_intdigest(content))


class _Stored(msgspec.Struct):
    format: int
    offsets: list[tuple[str, int, int]]
    last_records: list[tuple[str, int, LastRecord]] = []


@dataclass
class Reach:
    offsets: Offsets = field(default_factory=dict)
    last_records: dict[tuple[str, int], LastRecord] = field(default_factory=dict)
    damaged: bool = False

    @staticmethod
    def read(path: Path) -> "Reach":
        try:
            stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
        except FileNotFoundError:
            return Reach()
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("%s is damaged (%s), so the topics will be read again from their start", path, error)
            return Reach(damaged=True)
        offsets = {(topic, number): offset for topic, number, offset in stored.offsets}
        return Reach(offsets, {(topic, number): last for topic, number, last in stored.last_records})

    def save(self, path: Path) -> None:
        offsets = [(*partition, offset) for partition, offset in self.offsets.items()]
        last_records = [(*partition, last) for partition, last in self.last_records.items()]
        write_whole(path, msgspec.json.encode(_Stored(ARCHIVE_FORMAT, offsets, last_records)))

    def forget_topic(self, topic: str) -> None:
        self.offsets = {p: offset for p, offset in self.offsets.items() if p[0] != topic}
        self.last_records = {p: last for p, last in self.last_records.items() if p[0] != topic}

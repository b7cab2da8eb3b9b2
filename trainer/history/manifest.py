"""The list of a folder's Parquet files, by which a missing or damaged one is noticed."""

import logging
from collections.abc import Iterable
from pathlib import Path

import msgspec

from churn_io.disk import write_whole

log = logging.getLogger(__name__)

Origin = dict[str, int] | None
"""For each `topic:partition` that some rows came from, an offset that none of them lies before. None if any came from
elsewhere, such as an import, or if that is not known."""


def merged_origin(origins: Iterable[Origin]) -> Origin:
    merged: dict[str, int] = {}
    for origin in origins:
        if origin is None:
            return None
        merged |= {partition: min(offset, merged.get(partition, offset)) for partition, offset in origin.items()}
    return merged


class Entry(msgspec.Struct, frozen=True):
    size: int
    checksum: int
    rows: int
    first: int
    last: int
    """The times of its oldest and newest rows."""
    origin: Origin


class Manifest(msgspec.Struct):
    files: dict[str, Entry] = {}
    lost: dict[str, Entry] = {}
    """Files that are missing or damaged, until the topics have been read again for their rows."""
    unverified: bool = False
    """Files may be missing that nothing lists, as the manifest itself was lost, or is new."""

    @staticmethod
    def read(path: Path) -> "Manifest":
        try:
            return msgspec.json.decode(path.read_bytes(), type=Manifest)
        except FileNotFoundError:
            return Manifest(unverified=True)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            log.warning("%s is damaged (%s), and will be made again", path, error)
            return Manifest(unverified=True)

    def save(self, path: Path) -> None:
        write_whole(path, msgspec.json.encode(self))

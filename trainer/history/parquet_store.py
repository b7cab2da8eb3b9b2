"""A folder of Parquet files that together hold one table."""

import fcntl
import secrets
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from churn_core.errors import UserError
from churn_io.disk import PARTIAL, appearing_whole

ARCHIVE_FORMAT = 1
FILE_ROWS = 1_000_000
MERGE_AT = 16
"""This many files of like size become one, so a row is rewritten only a few times in its life."""

_FORMAT_KEY = b"churnwatch.format"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Excludes other threads and processes. The system lets go of it if the holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


class ParquetStore:
    """A file appears whole, and goes only once its rows are in another. A crash can only repeat rows."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = folder / ".lock"

    def add(self, table: pa.Table) -> None:
        with locked(self._lock):
            for start in range(0, len(table), FILE_ROWS):
                self._write(table.slice(start, FILE_ROWS))

    def rows(self) -> int:
        with locked(self._lock):
            return sum(map(_rows, self._files()))

    def tables(self) -> Iterator[pa.Table]:
        with ExitStack() as stack:
            # An open file can be read to its end, even if compaction removes it meanwhile.
            with locked(self._lock):
                files = [(path, stack.enter_context(path.open("rb"))) for path in self._files()]
            for path, file in files:
                yield _read(path, file)

    def compact(self) -> None:
        with locked(self._lock):
            self._sweep()
            tiers = defaultdict(list)
            for path in self._files():
                if _rows(path) * MERGE_AT <= FILE_ROWS:
                    tiers[_rows(path).bit_length() // 4].append(path)
            for paths in tiers.values():
                for start in range(0, len(paths) - MERGE_AT + 1, MERGE_AT):
                    group = paths[start : start + MERGE_AT]
                    table = pa.concat_tables([_read(path, path) for path in group])
                    self._replace(group, table.group_by(table.column_names, use_threads=False).aggregate([]))

    def remove(self, unwanted: Callable[[pa.Table], pa.ChunkedArray]) -> int:
        """Rewrite the files that hold unwanted rows, and say how many rows went."""
        removed = 0
        with locked(self._lock):
            self._sweep()
            for path in self._files():
                table = _read(path, path)
                kept = table.filter(pc.invert(unwanted(table)))
                if len(kept) < len(table):
                    removed += len(table) - len(kept)
                    self._replace([path], kept)
        return removed

    def _sweep(self) -> None:
        for leftover in self._folder.glob(f".*{PARTIAL}"):
            leftover.unlink()

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*.parquet"))

    def _write(self, table: pa.Table) -> None:
        stamped = table.replace_schema_metadata({_FORMAT_KEY: str(ARCHIVE_FORMAT)})
        with appearing_whole(self._folder / f"{secrets.token_hex(8)}-{len(table)}.parquet") as file:
            pq.write_table(stamped, file, compression="zstd")

    def _replace(self, paths: list[Path], table: pa.Table) -> None:
        if len(table):
            self._write(table)
        for path in paths:
            path.unlink()


def _rows(path: Path) -> int:
    count = path.stem.rpartition("-")[2]
    if not count.isdecimal():
        raise UserError(f"{path} is not part of the archive. Move it out, and load it with `churnwatch import`.")
    return int(count)


def _read(path: Path, source: object) -> pa.Table:
    try:
        table = pq.ParquetFile(source).read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Archive file {path} is damaged ({error}). Restore it from a backup, or remove it.") from None
    if (table.schema.metadata or {}).get(_FORMAT_KEY) != str(ARCHIVE_FORMAT).encode():
        raise UserError(f"Archive file {path} was not written by this churnwatch, or is from a newer one.")
    return table

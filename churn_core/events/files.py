"""Events from files: CSV, JSON Lines (either may be gzipped) and Parquet."""

import csv
import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, tzinfo
from pathlib import Path
from typing import IO, Any

import msgspec

from churn_core.errors import BadEvent, UserError
from churn_core.events.log import EventLog, LogBuilder
from churn_core.events.message import MAX_MESSAGE_BYTES, Message, decode
from churn_core.progress import Progress, unwatched
from churn_core.times import wall_clock

FIELDS = Message.__struct_fields__
REQUIRED = ("customer_id", "timestamp")

Visitor = Callable[[Message, int, int], None]
"""Called with each good message, its time and its kind."""


class _Cursor:
    """Where a reader has got to, for error messages."""

    def __init__(self) -> None:
        self.unit, self.number = "line", 0


def read_files(
    paths: Sequence[Path], zone: tzinfo = UTC, progress: Progress = unwatched, visit: Visitor | None = None
) -> EventLog:
    """Every event in the files, or an error that names the file, the line and the cause."""
    builder = LogBuilder(wall_clock(), zone)
    for path in paths:
        cursor, task = _Cursor(), f"Reading {path.name}"
        try:
            with path.open("rb") as file:
                size = path.stat().st_size
                for count, message in enumerate(_messages(path, file, cursor), 1):
                    at, kind = builder.add(message)
                    if visit:
                        visit(message, at, kind)
                    if count % 20_000 == 0 and size:
                        progress(task, file.tell(), size)
                progress(task, size, size)
        except (BadEvent, csv.Error) as error:
            raise UserError(f"{path}, {cursor.unit} {cursor.number}: {error}") from None
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from None
        except (OSError, EOFError, zlib.error) as error:
            raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    log = builder.build()
    if not len(log):
        raise UserError(f"There are no events in {', '.join(map(str, paths))}.")
    return log


def _messages(path: Path, file: IO[bytes], cursor: _Cursor) -> Iterator[Message]:
    name = path.name.lower()
    if name.endswith((".parquet", ".pq")):
        return _parquet(file, cursor)
    stream: Any = gzip.GzipFile(fileobj=file) if name.endswith(".gz") else file
    text = io.TextIOWrapper(stream, encoding="utf-8-sig", newline="")
    if name.removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json")):
        return _json_lines(text, cursor)
    return _csv(text, cursor)


def _json_lines(text: IO[str], cursor: _Cursor) -> Iterator[Message]:
    for cursor.number, line in enumerate(iter(lambda: text.readline(MAX_MESSAGE_BYTES + 1), ""), 1):
        if not line.isspace():
            yield decode(line.encode())


def _csv(text: IO[str], cursor: _Cursor) -> Iterator[Message]:
    reader = csv.reader(text, strict=True)
    cursor.number = 1
    header = [name.strip().lower() for name in next(reader, REQUIRED)]
    columns = _columns(header)
    cursor.number = reader.line_num + 1
    for cells in reader:
        if any(cells):
            if any(cells[len(header) :]):
                raise BadEvent("bad_field", f"{len(cells)} values under {len(header)} column names")
            cells += [""] * (len(header) - len(cells))
            yield _message({field: cells[index] for field, index in columns.items()})
        cursor.number = reader.line_num + 1


def _parquet(file: IO[bytes], cursor: _Cursor) -> Iterator[Message]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    cursor.unit = "row"
    try:
        source = pq.ParquetFile(file)
        names = source.schema_arrow.names
        columns = _columns([name.strip().lower() for name in names])
        for batch in source.iter_batches(columns=[names[index] for index in columns.values()]):
            values = [
                (column.cast(pa.string()) if pa.types.is_temporal(column.type) else column).to_pylist()
                for column in batch.columns
            ]
            for cells in zip(*values, strict=True):
                cursor.number += 1
                yield _message(dict(zip(columns, cells, strict=True)))
    except pa.ArrowException as error:
        raise OSError(str(error)) from None


def _columns(header: list[str]) -> dict[str, int]:
    if missing := [field for field in REQUIRED if field not in header]:
        raise BadEvent("bad_field", f"no {' or '.join(missing)} column among {', '.join(header):.200}")
    return {field: header.index(field) for field in FIELDS if field in header}


def _message(fields: dict[str, Any]) -> Message:
    try:
        if isinstance(traits := fields.get("traits"), str):
            fields["traits"] = msgspec.json.decode(traits) if traits else None
        return msgspec.convert(fields, Message)
    except msgspec.DecodeError as error:
        raise BadEvent("bad_field", str(error)) from None


def read_columns(path: Path) -> dict[str, list[str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    return {name: [row[index] for row in rows] for index, name in enumerate(header)}

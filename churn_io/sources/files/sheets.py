"""Rows of cells under a header, from CSV, a workbook or Parquet. A sheet can be read more than once."""

import csv
import gzip
import io
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from bs4.dammit import UnicodeDammit

from churn_core.errors import UserError

HEADER_WITHIN = 30
"""Rows. Titles and blank rows may stand above the header."""
MAX_WORKBOOK_BYTES = 2 * 2**30
DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_SAMPLE_BYTES = 2**20
_CODECS = {"cp1252": "cp1252", "utf-16le": "utf-16", "utf-16be": "utf-16"}

Rows = Iterator[tuple[int, Sequence[Any]]]
Fit = Callable[[list[str]], int]
"""How much like the wanted header a row is."""


@dataclass
class Sheet:
    kind: str
    unit: str
    source: Callable[[], Rows]
    header: list[str]
    header_at: int

    def rows(self) -> Rows:
        """Those below the header, each with its line or row number."""
        return ((number, cells) for number, cells in self.source() if number > self.header_at)

    @property
    def commas_delimit(self) -> bool:
        return "semicolons" not in self.kind

    def under_header(self, number: int, cells: Sequence[Any]) -> Sequence[Any]:
        """A row with one cell for each column name."""
        width = len(self.header)
        if len(cells) == width:
            return cells
        if any(cells[width:]):
            raise BrokenRow(number, f"{len(cells)} values under {width} column names")
        return [*cells, *[""] * width][:width]


@contextmanager
def open_text(path: Path, watch: Callable[[IO[bytes]], None] | None = None) -> Iterator[IO[str]]:
    with path.open("rb") as file:
        if watch:
            watch(file)
        stream: Any = gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file
        sample = stream.read(_SAMPLE_BYTES)
        # A full sample may end inside a character.
        sample = sample.rstrip(bytes(range(128, 256))) if len(sample) == _SAMPLE_BYTES else sample
        encoding = UnicodeDammit(sample, user_encodings=["utf-8", "cp1252"]).original_encoding or ""
        stream.seek(0)
        yield io.TextIOWrapper(stream, _CODECS.get(encoding, "utf-8-sig"), newline="")


def sheets_of(path: Path, fit: Fit, watch: Callable[[IO[bytes]], None] | None = None) -> list[Sheet]:
    """A workbook gives every sheet whose header fits as well as any. Other files give one."""
    name = path.name.lower()
    if name.endswith((".parquet", ".pq")):
        return [_find_header("Parquet", "row", partial(_parquet, path), fit)[1]]
    if name.endswith((".xlsx", ".xlsm", ".xls", ".ods")):
        found = [_find_header(f"sheet {title!r}", "row", rows.__iter__, fit) for title, rows in _workbook(path)]
        return [sheet for score, sheet in found if score[0] == max(score[0] for score, _ in found)]
    kinds = {f"CSV with {words}": partial(_csv, path, delimiter, watch) for delimiter, words in DELIMITERS.items()}
    return [max((_find_header(kind, "line", source, fit) for kind, source in kinds.items()), key=lambda f: f[0])[1]]


def _find_header(kind: str, unit: str, source: Callable[[], Rows], fit: Fit) -> tuple[tuple[int, int], Sheet]:
    best = (-1, 0), Sheet(kind, unit, source, [], 0)
    try:
        for number, cells in islice(source(), HEADER_WITHIN):
            names = [" ".join(str(cell if cell is not None else "").split()) for cell in cells]
            if (score := (fit(names), sum(map(bool, names)))) > best[0]:
                best = score, Sheet(kind, unit, source, names, number)
    except BrokenRow:
        # With the wrong delimiter, quotes seem misplaced. With the right one, reading will report it.
        pass
    return best


class BrokenRow(Exception):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(cause)
        self.number = number


def _csv(path: Path, delimiter: str, watch: Callable[[IO[bytes]], None] | None) -> Rows:
    with open_text(path, watch) as text:
        reader, number = csv.reader(text, delimiter=delimiter, strict=True, skipinitialspace=True), 1
        try:
            for cells in reader:
                yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise BrokenRow(number, f"{error}; look for a stray quote") from None


def _workbook(path: Path) -> list[tuple[str, list[tuple[int, Sequence[Any]]]]]:
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise UserError(f"{path} unpacks to over {MAX_WORKBOOK_BYTES // 2**30} GB. Save it as CSV.")
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        cells = {title: book.get_sheet_by_name(title).to_python(skip_empty_area=False) for title in book.sheet_names}
    except CalamineError as error:
        raise OSError(str(error)) from None
    return [(title, list(enumerate(rows, 1))) for title, rows in cells.items()]


def _parquet(path: Path) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            source, number = pq.ParquetFile(file), 0
            yield number, source.schema_arrow.names
            for batch in source.iter_batches():
                columns = [
                    (c.cast(pa.string()) if pa.types.is_temporal(c.type) else c).to_pylist() for c in batch.columns
                ]
                yield from enumerate(zip(*columns, strict=True), number + 1)
                number += len(batch)
    except pa.ArrowException as error:
        raise OSError(str(error)) from None

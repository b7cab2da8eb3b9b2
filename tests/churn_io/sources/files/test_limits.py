import gzip
import json
import tracemalloc
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from churn_core.errors import UserError
from churn_io.settings import Settings
from churn_io.sources.files import workbooks
from churn_io.sources.files.customers import read_columns
from churn_io.sources.files.reading import read_files

MEGABYTE = 2**20
HEADER = b"customer_id,timestamp\n"
EVENT = b'{"customer_id":"a","timestamp":"2025-03-01"}'


def write_packed(path, opening, filling, megabytes):
    """Gzip members may follow one another, so one megabyte is packed once."""
    block = gzip.compress(filling * (MEGABYTE // len(filling)))
    path.write_bytes(gzip.compress(opening) + block * megabytes)
    return path


@pytest.mark.parametrize(
    ("name", "opening", "filling", "megabytes", "message"),
    [
        ("a.csv.gz", b"", b"x", 2048, "row at line 1 is longer than 1,048,576 characters"),
        ("a.csv.gz", HEADER + b"a,2025-03-01\n" * 40, b",", 2048, "row at line 42 is longer"),
        ("a.csv.gz", HEADER, b'"\n",', 2048, "row at line 2 is longer"),
        ("a.jsonl.gz", EVENT + b"\n", b"x", 2048, "line 2: the message is over the limit"),
        ("a.jsonl.gz", b"", b" ", 2048, "line 1: the message is over the limit"),
        ("a.json.gz", b"[", EVENT + b",", 2048, "array may be 1 GB at most"),
        ("a.json.gz", b"[" + EVENT + b',"', b"x", 100, "item 2: not valid JSON, or over the limit"),
        ("a.json.gz", b"[", b"0,", 100, "item 1: Expected `object`"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_small_file_that_unpacks_to_a_huge_one_is_refused_in_little_memory(
    tmp_path, name, opening, filling, megabytes, message
):
    path = write_packed(tmp_path / name, opening, filling, megabytes)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=message):
            read_files([path], Settings())
        assert tracemalloc.get_traced_memory()[1] < 32 * MEGABYTE
    finally:
        tracemalloc.stop()


def test_a_labelled_table_has_the_same_limit(tmp_path):
    with pytest.raises(UserError, match="row at line 2 is longer"):
        read_columns(write_packed(tmp_path / "a.csv.gz", b"id,left\n", b"x", 2048), "left", Settings())


def workbook(path, **cells):
    book = openpyxl.Workbook()
    for place, value in {"A1": "customer_id", "B1": "timestamp", "A2": "a", "B2": "2025-03-01", **cells}.items():
        book.active[place] = value
    book.save(path)
    return path


def test_a_workbook_with_a_cell_far_from_its_table_is_refused(tmp_path):
    with pytest.raises(UserError, match="stray cells"):
        read_files([workbook(tmp_path / "a.xlsx", CA1048576=1)], Settings())


def test_a_workbook_or_parquet_file_that_is_packed_too_tightly_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbooks, "ANY_RATIO_BELOW_BYTES", MEGABYTE)
    filling = b"x" * 8 * MEGABYTE
    with zipfile.ZipFile(workbook(tmp_path / "a.xlsx"), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", filling)
    pq.write_table(pa.table({"customer_id": [filling]}), tmp_path / "a.parquet", compression="zstd")
    for name in ("a.xlsx", "a.parquet"):
        with pytest.raises(UserError, match="over 100 times its size"):
            read_files([tmp_path / name], Settings())


@pytest.mark.parametrize(("indent", "encoding"), [(None, "utf-8"), (2, "utf-8-sig"), (1, "utf-16")])
def test_an_array_longer_than_what_is_held_of_it_is_read_whole(tmp_path, indent, encoding):
    events = [{"customer_id": f"é],{n}", "timestamp": "2025-03-01", "note": "x" * n} for n in range(2500)]
    (tmp_path / "a.json").write_text("\n" + json.dumps(events, indent=indent, ensure_ascii=False), encoding)
    assert read_files([tmp_path / "a.json"], Settings()).customers == [event["customer_id"] for event in events]

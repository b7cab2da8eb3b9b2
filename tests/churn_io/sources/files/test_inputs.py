import gzip
import io
import json
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from churn_core.errors import UserError
from churn_io.settings import Settings
from churn_io.sources.files.customers import read_details
from churn_io.sources.files.reading import read_files
from churnwatch.offline.event_table import counted_events

RECORD = {"user_id": "007", "created_at": "2025-01-01 00:00:00+00", "total": 5.5, "paid": "t"}
CSV = f"{','.join(RECORD)}\n{','.join(map(str, RECORD.values()))}\n".encode()
TABLE = pa.Table.from_pylist([RECORD])


def parquet():
    pq.write_table(TABLE, out := io.BytesIO())
    return out.getvalue()


def summary(source):
    return [(event.customer_id, event.time, event.amount) for event in counted_events([source], Settings())]


@pytest.mark.parametrize(
    "content",
    [CSV, gzip.compress(CSV), json.dumps(RECORD).encode(), gzip.compress(json.dumps([RECORD]).encode()), parquet()],
    ids=["csv", "gzip", "lines", "packed array", "parquet"],
)
def test_standard_input_is_told_by_its_content(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert summary(Path("-")) == [("007", 1735689600000, 5.5)]


def test_a_table_in_memory_stands_for_a_file():
    assert summary(TABLE) == [("007", 1735689600000, 5.5)]


@pytest.mark.parametrize("row", [["a", "2025-01-01", "#DIV/0!"], ["#REF!", "2025-01-01", 5]])
def test_an_error_cell_stops_a_workbook_as_it_does_a_csv(tmp_path, row):
    book, rows = openpyxl.Workbook(), [["user", "date", "total", "margin"], ["b", "2025-01-01", 1, "#VALUE!"], row]
    for cells in rows:
        book.active.append(cells)
    book.save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text("\n".join(",".join(map(str, cells)) for cells in rows))
    for name in ("a.xlsx", "a.csv"):
        with pytest.raises(UserError, match=r" 3: .*#(DIV/0|REF)!"):
            read_files([tmp_path / name], Settings())


def test_a_table_of_details_gives_a_message_for_each_customer(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "Customer ID;Full Name;E-mail;Account Owner;Tier\n7.0;Al;al@x.io;Sam;\nNULL;Bo;;;gold\n"
    )
    (message,) = read_details(path, Settings(), 1735689600000)
    assert (message.customer_id, message.type) == ("7", "details")
    assert message.details == {"name": "Al", "email": "al@x.io", "owner": "Sam", "Tier": ""}


@pytest.mark.parametrize("header", ["owner", "Owner", "OWNER"])
def test_a_column_of_owners_in_a_table_of_orders_is_read_in_any_case(tmp_path, header):
    (path := tmp_path / "a.csv").write_text(f"Customer ID,Order Date,Total,{header}\n7,2025-01-01,5,Sam\n")
    notes = read_files([path], Settings()).notes
    assert [(note.customer, note.name, note.value) for note in notes] == [("7", "owner", "Sam")]


@pytest.mark.parametrize("content", ["", "\n\n"])
def test_an_empty_file_of_details_is_called_empty(tmp_path, content):
    (path := tmp_path / "details.csv").write_text(content)
    with pytest.raises(UserError, match=r"details\.csv: the file is empty"):
        read_details(path, Settings(), 1735689600000)


def test_a_no_break_space_does_not_split_a_segment(tmp_path):
    (path := tmp_path / "details.csv").write_text("customer_id,region\n1,New\N{NO-BREAK SPACE}York\n2,New York\n")
    assert [each.details["region"] for each in read_details(path, Settings(), 1735689600000)] == ["New York"] * 2

"""Made-up files, in the shapes that real exports have."""

import json
from datetime import date, datetime

import pytest
from openpyxl import Workbook

from churn_core.errors import UserError
from churn_core.events.window import Windows
from churn_core.times import format_iso
from churn_io.settings import Settings
from churn_io.sources.files.customers import read_columns
from churn_io.sources.files.reading import read_files


@pytest.fixture
def read(tmp_path):
    def read(content, name="orders.csv", **settings):
        if content is not None:
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        log = read_files([tmp_path / name], Settings(**settings), say=lambda text: setattr(read, "said", text))
        windows = Windows.of(log)
        return [
            (customer, format_iso(at)[:16], log.names[name], round(amount, 2), quantity)
            for index, customer in enumerate(log.customers)
            for at, name, amount, quantity in windows.counted(index)[["time", "name", "amount", "quantity"]].tolist()
        ]

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("delimiter", [";", "\t"])
def test_a_european_spreadsheet(read, encoding, delimiter):
    text = "Sales, by day;;\r\n\r\nCLIENT ID;Order Date;Total (EUR)\r\n042;05.04.2025;2.310,40 €\r\n"
    text += ";;\r\n42;19.04.2025;1.500\r\nZoë;20.04.25;-7,50 €\r\nTotal;;3.802,90\r\n"
    assert read(text.replace(";", delimiter).encode(encoding)) == [
        ("042", "2025-04-05T00:00", "order", 2310.4, 0),
        ("42", "2025-04-19T00:00", "order", 1500, 0),
        ("Zoë", "2025-04-20T00:00", "refund", 7.5, 0),
    ]
    assert "dates are day-first; numbers have decimal commas; left out 1 rows of totals" in read.said


def test_invoice_lines_with_unit_prices_a_credit_note_and_a_guest(read):
    text = """Invoice,Item,Quantity,InvoiceDate,Price,Customer ID
        1,"Pen, red",3,4/2/2025 9:05,1.50,501.0
        1,Ink,1,4/2/2025 9:06,10.00,501.0
        2,Ink,1,4/3/2025 1:00 PM,10.00,
        C3,Ink,-1,4/25/2025 1:00 PM,10.00,501.0"""
    assert read(text) == [("501", "2025-04-02T09:05", "order", 14.5, 4), ("501", "2025-04-25T13:00", "refund", 10, 1)]
    assert "left out 1 rows with no customer" in read.said


@pytest.mark.parametrize(("amounts", "total"), [(("30", "30"), 30), (("30", ""), 30), (("10", "20"), 30)])
def test_an_orders_total_counts_once_however_its_lines_carry_it(read, amounts, total):
    lines = [f"9,ann,2025-04-02,{item},{amount}" for item, amount in zip("ab", amounts, strict=True)]
    assert read("\n".join(["Order ID,Customer,Date,SKU,Total", *lines])) == [
        ("ann", "2025-04-02T00:00", "order", total, 0)
    ]


def test_a_shopify_export(read):
    text = """Name,Email,Financial Status,Paid at,Subtotal,Total,Created at,Lineitem quantity,"""
    text += """Lineitem price,Cancelled at,Refunded Amount,Id
        #3,kim@example.com,refunded,,5,5.00,2025-02-03 10:00:00 +0100,1,5,2025-02-03 11:00:00 +0100,5,3
        #3,kim@example.com,,,,,2025-02-03 10:00:00 +0100,1,0,,,
        #2,,paid,,5,5.00,2025-02-02 10:00:00 +0100,1,5,,,2
        #1,Kim@Example.com,partially_refunded,,18,21.00,2025-02-01 10:00:00 +0100,2,4,,4,1
        #1,kim@example.com,,,,,2025-02-01 10:00:00 +0100,1,10,,,"""
    assert read(text) == [
        ("kim@example.com", "2025-02-01T09:00", "order", 21, 3),
        ("kim@example.com", "2025-02-03T09:00", "order", 5, 2),
        ("kim@example.com", "2025-02-03T10:00", "refund", 5, 0),
    ]
    assert "left out 1 rows with no customer" in read.said
    assert "refunds with no date lower their orders' value" in read.said


def test_a_workbook_with_typed_cells_a_title_and_a_sheet_of_notes(read, tmp_path):
    book = Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Orders")
    moment = datetime.fromisoformat("2025-04-02T09:05")
    for row in (
        ["April"],
        [],
        ["Customer ID", "Date", "Amount"],
        [501, moment, 1.234],
        ["007", date(2025, 4, 3), "$1,200.00"],
    ):
        sheet.append(row)
    book.save(tmp_path / "orders.xlsx")
    assert read(None, "orders.xlsx") == [
        ("501", "2025-04-02T09:05", "order", 1.23, 0),
        ("007", "2025-04-03T00:00", "order", 1200, 0),
    ]


@pytest.mark.parametrize(
    "written",
    [
        "2025/04/25 13:30",
        "25 Apr 2025 13:30",
        '"April 25, 2025 1:30 pm"',
        "25-04-2025 13:30",
        "2025-04-25 13:30:00 UTC",
        "4/25/25 9:30 AM EDT",
        "45772.5625",
    ],
)
def test_the_usual_spellings_of_a_date(read, written):
    assert read(f"customer_id,timestamp\nann,{written}")[0][1] == "2025-04-25T13:30"


def test_zero_is_a_guest_only_where_it_has_far_more_orders_than_anyone(read):
    rows = [f"{customer},2025-04-{day:02}" for customer, days in (("1", 2), ("0", 20)) for day in range(1, days + 1)]
    assert {row[0] for row in read("\n".join(["User ID,Date", *rows]))} == {"1"}
    assert {row[0] for row in read("\n".join(["User ID,Date", *rows[:4]]))} == {"0", "1"}


@pytest.mark.parametrize(
    ("text", "message", "flag", "first"),
    [
        ("user_id,date\na,01/02/2025", "--dates day-first", {"dates": "day-first"}, ("a", "2025-02-01T00:00")),
        (
            "user_id;date;total\na;2025-02-01;1,250",
            "--decimal comma",
            {"decimal": "comma"},
            ("a", "2025-02-01T00:00", "order", 1.25),
        ),
        (
            "Customer,Email,Date\nA,B@x,2025-02-01",
            "--column 'customer_id=Customer'",
            {"column": ["customer_id=Email"]},
            ("b@x",),
        ),
        ("Who,Date\na,2025-02-01", "--column 'customer_id=NAME'", {"column": ["customer_id=who"]}, ("a",)),
        (
            "Customer,Tel,Date\n" + "new,1,2025-02-01\nold,2,2025-02-01\n" * 500,
            "'Customer' is not a customer id",
            {"column": ["customer_id=Tel"]},
            ("1",),
        ),
    ],
    ids=["dates", "decimal", "two customers", "no customer", "labels"],
)
def test_what_is_ambiguous_is_refused_with_the_flag_that_settles_it(read, text, message, flag, first):
    with pytest.raises(UserError, match=message):
        read(text)
    assert read(text, **flag)[0][: len(first)] == first


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1.23457E+17,2025-02-01,5", "rounded the id"),
        ("a,March 2025,5", "not a date"),
        ("a,2025-02-01,5k", "not a number"),
    ],
)
def test_what_a_spreadsheet_has_lost_is_not_guessed(read, row, message):
    with pytest.raises(UserError, match=f"line 2: .*{message}"):
        read(f"user_id,date,total\n{row}")


def test_segment_calls_as_they_are(read):
    def call(number, kind="track", user="u", **fields):
        return json.dumps(
            {
                "type": kind,
                "messageId": f"m{number}",
                "userId": user,
                "anonymousId": "x",
                "timestamp": f"2025-03-0{number}",
                **fields,
            }
        )

    order = {"order_id": "o", "revenue": "12.50", "products": [{"quantity": 2}, {}]}
    calls = [
        call(1, event="Order Completed", properties=order),
        call(2, event="Order Completed", properties=order),
        call(3, event="Email Delivered"),
        call(4, event="Product Viewed", properties={"price": 9}),
        call(5, event="Product Viewed", user=None),
        call(6, "alias", previousId="x"),
        call(7, "identify", traits={"seats": 3, "address": {"city": "Oslo"}}),
        call(8, event="Order Refunded", properties={"order_id": "o"}, user=2**60),
    ]
    assert [row[:4] for row in read("\n".join(calls), "calls.jsonl")] == [
        ("u", "2025-03-01T00:00", "order", 12.5),
        ("u", "2025-03-04T00:00", "Product Viewed", 0),
        ("u", "2025-03-07T00:00", "seats", 3),
        (str(2**60), "2025-03-08T00:00", "refund", 0),
    ]


def test_other_json_by_a_mapping_with_nested_paths(read):
    mapping = {
        "customer_id": "buyer.id",
        "timestamp": "at",
        "type": "what",
        "amount": "lines.0.sum",
        "type:paid": "order",
        "type:ping": "",
    }
    documents = [
        {"buyer": {"id": 7}, "at": 1740787200, "what": what, "lines": [{"sum": 5}], "amount": {}}
        for what in ("paid", "ping")
    ]
    assert read(json.dumps(documents, indent=2), "orders.json", mapping=mapping) == [
        ("7", "2025-03-01T00:00", "order", 5, 0)
    ]


def test_a_table_from_a_spreadsheet_loses_its_title_and_its_totals(tmp_path):
    (path := tmp_path / "table.csv").write_text(
        "Customers\n\nId;Balance;Left\na;1.204,50;1\nb;n/a;0\nTotal:;1.204,50;1\n"
    )
    assert read_columns(path, "left", Settings()) == {"Id": ["a", "b"], "Balance": ["1204.5", ""], "Left": ["1", "0"]}


def test_a_no_break_space_does_not_split_a_category(tmp_path):
    (path := tmp_path / "table.csv").write_text("Plan,Left\nPro plus,1\nPro\u00a0plus,0\n", encoding="utf-8")
    assert read_columns(path, "left", Settings())["Plan"] == ["Pro plus", "Pro plus"]

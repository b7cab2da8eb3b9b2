"""Synthetic tables whose names mislead, so that their values must settle the reading, or else a question must."""

import json

import pytest

from churn_core.errors import OpenQuestions, UserError
from churn_io.settings import Settings
from churn_io.sources.files.customers import read_details
from churn_io.sources.files.reading import read_unmerged
from churn_io.sources.json_messages import JsonReader
from tests.harness.files import events_of, printed, rows_of


def table(header, row, count=24):
    return "\n".join([header, *(row(n, f"2025-01-{n % 28 + 1:02}", f"p{n % 8}") for n in range(count))])


def asked(*contents, **flags):
    with pytest.raises(OpenQuestions) as caught:
        events_of(*contents, **flags)
    return caught.value.questions


def first_answers(questions):
    flags = {}
    for question in questions:
        flags.setdefault(question.answers[0].setting, []).append(question.answers[0].value)
    return flags


def customers(text, **flags):
    return {event.split()[0].partition("@")[0] for event in events_of(text, **flags)}


EIGHT = {f"p{n}" for n in range(8)}
MISLEADING = {
    "a ledger account": ("Date,Account Code,Contact Name,Total", lambda n, day, who: f"{day},{200 + n % 3},{who},9.5"),
    "one ledger account": ("Date,Account ID,Client,Total", lambda n, day, who: f"{day},4000,{who},9.5"),
    "a salesperson": ("date,user_id,customer_name,total", lambda n, day, who: f"{day},s{n % 3},{who},9.5"),
    "an id for each order": ("date,customer_id,email,total", lambda n, day, who: f"{day},c{n},{who}@x.io,9.5"),
    "an address that is often blank": (
        "date,Buyer Email,Payer Email,total",
        lambda n, day, who: f"{day},{f'{who}@x.io' * (n % 8 < 2)},{who}@x.io,9.5",
    ),
    "a name beside few addresses": (
        "date,Email,Customer Name,total",
        lambda n, day, who: f"{day},{f'{who}.shop@x.io' * (n % 8 < 2)},{who},9.5",
    ),
    "a label": ("date,Customer,Email,total", lambda n, day, who: f"{day},{['new', 'old'][n > 7]},{who}@x.io,9.5"),
}


@pytest.mark.parametrize("case", MISLEADING)
def test_values_find_the_customer_whom_the_names_hide(case):
    assert customers(table(*MISLEADING[case])) == EIGHT


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("date,user_id,customer_name,total", lambda n, day, who: f"{day},s{n % 2},{who},9.5"),
        ("Date,Num,Account,Name,Amount", lambda n, day, who: f"{day},{n},Sales {n % 3},{who},9.5"),
        ("Date,Product,Hash,Amount", lambda n, day, who: f"{day},item {n % 11},{who},9.5"),
    ],
    ids=["each has one salesperson", "a ledger's names", "an unknown name"],
)
def test_where_the_values_do_not_settle_the_customer_the_first_answer_is_the_likeliest(header, row):
    (question,) = asked(text := table(header, row))
    assert question.answers[0].samples == ("p0", "p1", "p2")
    assert customers(text, **first_answers([question])) == EIGHT


def test_all_questions_come_at_once_and_their_first_answers_give_the_right_reading():
    text = """
        Who,Date,Takings,Status
        a,01/02/2025,4900,Posted
        b,02/02/2025,1900,Awaiting transfer
        a,03/02/2025,9900,Posted"""
    flags = first_answers(asked(text))
    assert flags == {
        "column": ["customer_id=Who", "amount=Takings"],
        "amount_unit": ["minor"],
        "dates": ["day-first"],
        "mapping": ["status:Posted=paid", "status:Awaiting transfer=unpaid"],
    }
    assert events_of(text, **flags) == ["a 02-01 order 49", "a 02-03 order 99"]


def test_each_files_questions_are_asked():
    questions = asked("user,date\na,01/02/2025", "user,date,status\na,2025-01-01,Posted")
    assert [question.file[-5:] for question in questions] == ["a.csv", "b.csv"]


@pytest.mark.parametrize(
    ("first", "second"), [("Invoice", "Payment"), ("transaction.billed", "transaction.completed"), ("Booked", "Sale")]
)
def test_no_answer_counts_a_sale_twice(first, second):
    text = f"user,date,type,amount\na,2025-01-01,{first},5.5\na,2025-01-02,{second},5.5"
    questions = asked(text)
    assert f"type:{first}=order" not in [answer.value for question in questions for answer in question.answers]
    assert events_of(text, **first_answers(questions)) == ["a 01-02 order 5.5"]


def priced(header, cells):
    return table(f"user,date,{header}", lambda n, day, who: f"{who},{day},{cells}", 3)


@pytest.mark.parametrize(
    ("header", "cells", "amount"),
    [
        ("total,total_display", "2900,$29.00", "29"),
        ("total,total_display", '2900,"$2,900.00"', "2900"),
        ("total,tax", "2900,483.33", "2900"),
        ("total", "2900.00", "2900"),
        ("total", "45", "45"),
        ("total,currency", "2900,JPY", "2900"),
        ("total,currency", "2900,INR", "2900"),
        ("price_micros", "2990000", "2.99"),
        ("properties", '"{""revenue"": 7.5}"', "7.5"),
        ("zip,rating", "90210,4", ""),
    ],
)
def test_the_file_shows_what_its_amounts_are(header, cells, amount):
    assert rows_of(priced(header, cells))[0]["amount"] == amount


@pytest.mark.parametrize(("header", "cells"), [("total,currency", "2900,USD"), ("total,fee", "2900,29")])
def test_large_whole_amounts_are_a_question(header, cells):
    (question,) = asked(priced(header, cells))
    assert [answer.flag() for answer in question.answers] == ["--amount-unit minor", "--amount-unit major"]


def test_our_own_format_is_never_in_cents():
    text = table("customer_id,timestamp,amount", lambda n, day, who: f"{who},{day},2900")
    assert rows_of(text)[0]["amount"] == "2900"


@pytest.mark.parametrize(
    "record",
    [
        {"event": "Purchase", "properties": {"distinct_id": "a", "time": 1735689600, "amount": 7.5}},
        {"customer_id": "a", "timestamp": "2025-01-01", "type": "order", "properties": {"total": 7.5}},
        {"customer": {"id": "a"}, "created_at": "2025-01-01", "total": 7.5},
    ],
)
def test_nested_fields_are_found(record):
    assert events_of([record]) == ["a 01-01 order 7.5"]


def test_a_record_on_a_topic_has_its_amount_in_its_properties():
    record = {"user_id": "a", "event_time": "2025-01-01", "event_type": "purchase", "properties": {"$revenue": 7.5}}
    (message,) = JsonReader(Settings()).read(json.dumps(record).encode())
    assert message.amount == 7.5


@pytest.mark.parametrize(
    ("header", "usual", "other", "events"),
    [
        ("realm", "Production", "Sandbox", []),
        ("is_sandbox_purchase", "false", "true", []),
        ("is_valid", "1", "0", []),
        ("_fivetran_deleted", "false", "true", []),
        ("is_trial", "0", "1", ["b 01-02 signup"]),
        ("is_refund", "no", "yes", ["b 01-02 refund 9.5"]),
        ("plan_days,is_cancel", "30,0", "30,1", ["b 01-02 cancel"]),
        ("is_cancel", "0", "1", []),
        ("type", "charge", "stripe_fee", []),
        ("type", "Sales invoice", "Payout", []),
        ("variant", "control", "test", ["b 01-02 order 9.5"]),
    ],
)
def test_a_column_changes_a_rows_meaning(header, usual, other, events):
    text = f"user,date,amount,{header}\na,2025-01-01,9.5,{usual}\nb,2025-01-02,9.5,{other}"
    assert events_of(text) == ["a 01-01 order 9.5", *events]


def test_a_trial_with_a_price_of_its_own_is_a_sale():
    text = "user,date,amount,is_trial\na,2025-01-01,1,true\na,2025-01-08,9.5,false"
    assert events_of(text) == ["a 01-01 order 1", "a 01-08 order 9.5"]


def test_an_invoice_is_dated_by_its_payment():
    text = "invoice,client,date,due_date,paid_at,total\n1,a,2025-01-01,2025-01-31,2025-01-20,5"
    assert events_of(text) == ["a 01-20 order 5"]


def test_back_to_back_periods_are_one_subscription():
    text = """
        user,start_date,end_date,mrr
        a,2025-01-01,2025-01-31,10
        a,2025-02-01,2025-02-28,10
        a,2025-03-01,2025-03-31,20
        b,2025-01-05,2025-02-05,10
        b,2025-04-05,2025-05-05,10"""
    assert events_of(text) == [
        *("a 01-01 signup 10", "b 01-05 signup 10", "b 02-05 cancel"),
        *("a 03-01 plan_changed 20", "a 03-31 cancel", "b 04-05 signup 10"),
    ]
    assert len({row["subscription_id"] for row in rows_of(text) if row["customer_id"] == "a"}) == 1


def test_a_subscription_has_its_plan_its_pause_and_its_reason_and_they_read_back():
    text = """
        subscription_id,user,plan,mrr,quantity,started_at,paused_at,resumed_at,cancelled_at,cancel_reason
        s,a,Gold,30,3,2025-01-01,2025-02-01,2025-03-01,2025-04-01,Non-payment"""
    assert events_of(text) == ["a 01-01 signup 30", "a 02-01 paused", "a 03-01 resumed", "a 04-01 cancel"]
    rows = {row["type"]: row for row in rows_of(text)}
    assert (rows["signup"]["period"], rows["cancel"]["reason"]) == ("1mo", "payment_failed")
    assert json.loads(rows["profile"]["details"]) == {"plan": "Gold"}
    assert printed(printed(text)) == printed(text)


@pytest.mark.parametrize(
    ("header", "cell", "refunded"),
    [("Refunded Amount", "1", "1"), ("status", "refunded", "9.5"), ("Refunded?", "1", "9.5"), ("refunded", "4", "4")],
)
def test_an_undated_refund_stays_on_its_order_and_reads_back(header, cell, refunded):
    text = f"order_id,user,date,total,{header}\n1,a,2025-01-01,9.5,{cell}"
    assert [(row["type"], row["refunded"]) for row in rows_of(text)] == [("order", refunded)]
    assert printed(printed(text)) == printed(text)


def test_a_payment_that_does_not_restart_reads_back():
    assert rows_of("customer_id,timestamp,type,restarts\na,2025-01-01,order,no")[0]["restarts"] == "no"


def test_the_latest_phone_consent_and_items_are_details():
    text = """
        order_id,user,date,price,Product Name,Phone,Accepts Marketing
        1,a,2025-01-01,5,Pot,+1 555 0100,yes
        2,a,2025-01-02,6,Tea,,no
        2,a,2025-01-02,7,Cup,,no"""
    details = {}
    for row in rows_of(text):
        details |= json.loads(row["details"] or "{}")
    assert details == {"phone": "+1 555 0100", "marketing_consent": "no", "last_bought": "Tea, Cup"}


def test_revenuecat_prices_are_in_dollars_and_a_cancellation_by_support_is_a_refund():
    text = """
        id,type,app_user_id,period_type,event_timestamp_ms,currency,price,cancel_reason
        1,INITIAL_PURCHASE,a,NORMAL,1735689600000,EUR,9.5,
        2,RENEWAL,b,NORMAL,1735776000000,JPY,9.5,
        3,CANCELLATION,a,NORMAL,1735862400000,EUR,-9.5,CUSTOMER_SUPPORT
        4,EXPIRATION,b,NORMAL,1735948800000,JPY,0,"""
    assert events_of(text) == ["a 01-01 order 9.5", "b 01-02 order 9.5", "a 01-03 refund 9.5"]


def test_cancelling_a_gumroad_membership_refunds_nothing():
    text = "Purchase ID,Purchase Email,Purchase Date,Sale Price ($),Cancellation Date\nx,a@x.io,2025-01-01,9,2025-02-01"
    assert events_of(text) == ["a@x.io 01-01 order 9"]


def test_woocommerces_table_of_statistics_asks_whose_ids_these_are():
    text = "order_id,parent_id,date_created,num_items_sold,total_sales,customer_id,user_id\n1,0,2025-01-01,1,5,3,70"
    (question,) = asked(text)
    assert "wc_order_stats" in question.text
    assert events_of(text, **first_answers([question])) == ["70 01-01 order 5"]


def test_a_european_spreadsheets_id_is_restored():
    assert events_of("user;date;total\n10001,0;2025-01-01;5,5") == ["10001 01-01 order 5.5"]


def test_a_markdown_fence_is_no_customer(tmp_path):
    (path := tmp_path / "a.csv").write_text("```csv\ncustomer_id,name\na,Al\n```\n")
    assert [message.customer_id for message in read_details(path, Settings(), 1735689600000)] == ["a"]


@pytest.mark.parametrize(
    ("row", "doubt", "of_an_addition"),
    [
        (lambda n, day, who: f"{who},{day},order", None, False),
        (lambda n, day, who: f"c{n},{day},order", "No customer ordered twice", False),
        (lambda n, day, who: f"{who},{day},login", "no orders", False),
        (lambda n, day, who: f"{'a' * (n < 6)},{day},order", "75% of the rows were left out", True),
    ],
)
def test_a_summary_says_what_makes_no_sense(tmp_path, row, doubt, of_an_addition):
    (path := tmp_path / "a.csv").write_text(table("user,date,type", row))
    summary = read_unmerged([path], Settings()).summary
    assert [doubt in each for each in summary.doubts()] == [True] * bool(doubt)
    assert bool(summary.doubts(whole_history=False)) == of_an_addition


def test_a_summary_counts_each_order_once(tmp_path):
    rows = ["1,a,2025-01-01,5", "1,a,2025-01-01,5", "2,b,2025-01-02,7", "3,b,2025-01-09,20", "4,,2025-01-10,1"]
    (path := tmp_path / "a.csv").write_text("\n".join(["event_id,customer_id,timestamp,amount", *rows]))
    assert [" ".join(line.split()) for line in str(read_unmerged([path], Settings()).summary).splitlines()] == [
        "Customers 2, and 50% of those who ordered did so again",
        "Orders 3, with a median of 7.00",
        "Dates 2025-01-01 to 2025-01-09",
        "Left out 1 of 5 rows",
    ]


def test_invoices_and_sales_receipts_are_different_sales():
    text = "client,date,type,amount\na,2025-01-01,Invoice,5\na,2025-01-09,Sales Receipt,6"
    assert events_of(text) == ["a 01-01 order 5", "a 01-09 order 6"]


def test_an_orders_total_outranks_its_value_before_shipping():
    assert events_of("user,date,Order Value,Order Total\na,2025-01-01,5,7") == ["a 01-01 order 7"]


def test_a_report_that_names_nobody_is_not_advised_to_take_a_city_for_the_customer():
    with pytest.raises(UserError, match="no customer_id column") as caught:
        events_of(table("Date,City of Buyer,Amount", lambda n, day, who: f"{day},{who},9.5"))
    assert not isinstance(caught.value, OpenQuestions)


def test_cents_are_found_under_a_row_of_units_and_in_groups_of_thousands():
    text = "user,date,total,total_formatted\n,,(units),\na,20250101.0,2 900,$29.00"
    assert events_of(text) == ["a 01-01 order 29"]


def test_one_currency_sign_above_a_column_does_not_show_its_unit():
    rows = "".join(f"\na,2025-01-{day:02},2900,2900,$29.00" for day in range(1, 13))
    assert events_of("user,date,total,total_usd,total_formatted\n,,,$," + rows)[0] == "a 01-01 order 29"

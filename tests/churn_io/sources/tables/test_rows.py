"""Synthetic tables, each with one of the troubles that real exports have."""

import pytest

from churn_core.errors import UserError
from tests.harness.files import events_of, rows_of

CASES = {
    "only money taken is an order": (
        """
        id,customer_id,created_at,total,status,paid,is_test
        1,a,2025-01-01 10:00:00+00,5,Completed,t,f
        2,a,2025-01-02,6,wc-cancelled,,f
        3,a,2025-01-03,7,succeeded,f,f
        4,a,2025-01-04,8,paid,t,t
        5,a,2025-01-05,9,Declined,f,f
        6,a,2099-01-05,9,QUEUED,f,f
        7,a,NULL,9,open,f,f""",
        ["a 01-01T10:00 order 5", "a 01-05 payment_failed"],
    ),
    "a status counts beside an event id": (
        "event_id,customer_id,timestamp,amount,status\ne,a,2025-01-01,5,paid\nf,a,2025-01-02,5,void",
        ["a 01-01 order 5"],
    ),
    "the payment's status outranks the delivery's, unless the order was cancelled": (
        """
        order_id,user_id,date,total,status,payment_status
        1,a,2025-01-01,5,new,paid
        2,a,2025-01-02,6,shipped,pending
        3,a,2025-01-03,7,cancelled,paid""",
        ["a 01-01 order 5"],
    ),
    "a failure and its retry are one order": (
        "invoice,user,date,total,status\n1,a,2025-01-01 09:00,5,failed\n1,a,2025-01-01 10:00,5,paid",
        ["a 01-01T09:00 payment_failed", "a 01-01T10:00 order 5"],
    ),
    "paid and then cancelled": (
        "order_id,user,date,total,status,cancelled_at\n1,a,2025-01-01,5,paid,2025-01-09",
        ["a 01-01 order 5", "a 01-09 refund 5"],
    ),
    "a date of payment shows that a cancelled order had been paid": (
        """
        order_id,user,created_at,paid_at,cancelled_at,total,status
        1,a,2025-01-01,2025-01-02,2025-01-09,5,cancelled
        2,a,2025-01-03,,2025-01-09,6,cancelled""",
        ["a 01-01 order 5", "a 01-09 refund 5"],
    ),
    "a cancelled line leaves the rest of its order": (
        """
        order_id,user,date,sku,price,qty,status
        1,a,2025-01-01,x,5,1,shipped
        1,a,2025-01-01,y,6,1,delivered
        1,a,2025-01-01,z,7,1,cancelled""",
        ["a 01-01 order 11"],
    ),
    "lines shown again with a later status count once": (
        """
        order_id,user,date,sku,price,status
        1,a,2025-01-01,x,5,paid
        1,a,2025-01-01,y,6,packed
        1,a,2025-01-01,x,5,shipped
        1,a,2025-01-01,y,6,shipped""",
        ["a 01-01 order 11"],
    ),
    "vendors' type words": (
        "user,date,type,amount\na,2025-01-01,Payment,5\na,2025-01-02,RECURRING,6\na,2025-01-03,Credit note,2",
        ["a 01-01 order 5", "a 01-02 order 6", "a 01-03 refund 2"],
    ),
    "cents": ("user,date,amount_cents\na,2025-01-01,1999", ["a 01-01 order 19.99"]),
    "cents with an exponent": ("user,date,amount_cents\na,2025-01-01,4.9E+03", ["a 01-01 order 49"]),
    "a spreadsheet's numbers for the day and the time": ("user,date,time\na,45658,0.75", ["a 01-01T18:00 order"]),
    "a total with and without tax": (
        "user,date,Order Total (ex tax),Order Total (inc tax)\na,2025-01-01,10,12",
        ["a 01-01 order 12"],
    ),
    "a retry on the day of the failure": (
        "invoice,user,date,total,status\n1,a,2025-01-01,5,paid\n1,a,2025-01-01,5,failed",
        ["a 01-01 order 5", "a 01-01 payment_failed"],
    ),
    "yen have no cents": ("user,date,totalCents,currency\na,2025-01-01,1999,jpy", ["a 01-01 order 1999"]),
    "dinars have thousandths": ("user,date,Total (cents),currency\na,2025-01-01,1990,KWD", ["a 01-01 order 1.99"]),
    "a refund names only its order": (
        "order_id,user,date,type,total\n1,a,2025-01-01,sale,5.10\n1,,2025-01-04,refund,\n2,,2025-01-04,refund,3",
        ["a 01-01 order 5.1", "a 01-04 refund 5.1"],
    ),
    "only a dated refund makes an event": (
        "id,user,date,total,refunded_amount,refunded_at\n1,a,2025-01-01,9,2,2025-01-05\n2,a,2025-01-02,8,3,NULL",
        ["a 01-01 order 9", "a 01-02 order 8", "a 01-05 refund 2"],
    ),
    "rows whose order id is NULL are not lines of one order": (
        "order_id,user,date,total\nNULL,a,2025-01-01,5\nNULL,,2025-01-02,6",
        ["a 01-01 order 5"],
    ),
    "line ids": (
        "order_id,line_id,user,date,amount\n1,x,a,2025-01-01,5\n1,x,a,2025-01-01,5\n1,y,a,2025-01-01,5",
        ["a 01-01 order 10"],
    ),
    "guests and nobody": (
        """
        Customer Name,Customer ID,Email,Date,Total
        Al,0,G@x.io,2025-01-01,1
        Al,undefined,NULL,2025-01-02,2
        Al,nullable,,2025-01-03,NULL
        Al,0,,2025-01-04,4""",
        ["g@x.io 01-01 order 1", "nullable 01-03 order"],
    ),
    "a column of time zones": (
        """
        user,date,time,timezone
        a,2025-07-01,12:00,Eastern Time (US & Canada)
        b,2025-07-01,12:00,Europe/Oslo
        c,2025-07-01,12:00,Tokyo
        d,2025-07-01,12:00,GMT-03:30""",
        ["c 07-01T03:00 order", "b 07-01T10:00 order", "d 07-01T15:30 order", "a 07-01T16:00 order"],
    ),
    "microseconds": ("user,event_date,event_timestamp\na,20250102,1735732800123456", ["a 01-01T12:00 order"]),
    "equal orders on one day are two, but not in one second": (
        "user,date,total\na,2025-01-01,5\na,2025-01-01,5\nb,2025-01-02 09:00:01,5\nb,2025-01-02 09:00:01,5",
        ["a 01-01 order 5", "a 01-01 order 5", "b 01-02T09:00 order 5"],
    ),
    "subscriptions": (
        """
        Subscription Id,Customer Id,Plan Unit Price,Plan Quantity,Status,Started At,Cancelled At,End Date
        s,a,10,3,active,2025-01-01,,2099-01-01
        t,b,10,1,cancelled,2025-01-02,2025-02-10,2025-03-02
        u,c,10,1,incomplete,2025-01-03,,
        v,d,10,1,expired,2025-01-04,,2025-03-04""",
        ["a 01-01 signup 30", "b 01-02 signup 10", "d 01-04 signup 10", "b 02-10 cancel", "d 03-04 cancel"],
    ),
    "PayPal": (
        """
        Date,Time,TimeZone,Name,Type,Status,Currency,Gross,From Email Address,To Email Address,Transaction ID
        01/20/2025,10:00:00,PST,Al,Express Checkout Payment,Completed,USD,20.00,Al@x.io,shop@x.io,T1
        01/21/2025,10:00:00,PST,Al,Payment Refund,Completed,USD,-5.00,shop@x.io,al@x.io,T2
        01/22/2025,10:00:00,PST,Ink,General Payment,Completed,USD,-9.00,shop@x.io,ink@x.io,T3
        01/23/2025,10:00:00,PST,,General Withdrawal,Completed,USD,-6.00,shop@x.io,,T4""",
        ["al@x.io 01-20T18:00 order 20", "al@x.io 01-21T18:00 refund 5"],
    ),
    "Recharge": (
        """
        charge_id,customer_id,type,status,total_price,processed_at
        1,7,CHECKOUT,SUCCESS,30,2025-01-01
        2,7,RECURRING,SUCCESS,30,2025-02-01
        3,7,RECURRING,SKIPPED,30,""",
        ["7 01-01 order 30", "7 02-01 order 30"],
    ),
    "Square": (
        "Date,Gross Sales,Net Sales,Total Collected,Transaction ID,Customer ID\n2025-01-01,$9,$8,$8.50,t,a",
        ["a 01-01 order 8.5"],
    ),
    "GA4": (
        """
        event_timestamp,event_name,user_id,user_pseudo_id,transaction_id,purchase_revenue,refund_value
        1735689600000000,purchase,a,p,t,9,
        1735689660000000,purchase,a,p,t,9,
        1735776000000000,refund,a,p,t,,4""",
        ["a 01-01 order 9", "a 01-02 refund 4"],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_table_gives_its_events(case):
    text, events = CASES[case]
    assert events_of(text) == events


@pytest.mark.parametrize(
    ("text", "message", "flags", "events"),
    [
        (
            "user,date,status\na,2025-01-01,Posted",
            "line 2: .*\n.*--map 'status:Posted=paid'",
            {"mapping": "status:posted=paid"},
            ["a 01-01 order"],
        ),
        (
            "customer_id,timestamp,type,amount\na,2025-01-01,Dues,5",
            "--map 'type:Dues=order'",
            {"mapping": "type:DUES=order"},
            ["a 01-01 order 5"],
        ),
        (
            "user,date,type,amount\na,2025-01-01,Sale,5\na,2025-01-02,Top-up,6",
            "--map 'type:Top-up=order'",
            {"mapping": "type:Top-up="},
            ["a 01-01 order 5"],
        ),
        (
            "customer,created,amount\ncus_1,2025-01-01,500",
            "--amount-unit minor",
            {"amount_unit": "minor"},
            ["cus_1 01-01 order 5"],
        ),
        (
            "user,date,amount_cents\na,2025-01-01,5.5",
            "--amount-unit major",
            {"amount_unit": "major"},
            ["a 01-01 order 5.5"],
        ),
        (
            "user,date,total\na,2025-01-01,€5\na,2025-01-02,$10",
            r"\$ .*USD.* EUR.*CURRENCY.*RATES",
            {"currency": "EUR", "rates": "CAD=0.5"},
            ["a 01-01 order 5", "a 01-02 order 5"],
        ),
        (
            "user,date,tz\na,2025-01-01,IST",
            "--timezone",
            {"column": "time_zone=", "timezone": "Asia/Kolkata"},
            ["a 12-31T18:30 order"],
        ),
    ],
    ids=["status", "no order", "ledger", "cents", "fraction", "signs", "zone"],
)
def test_what_a_table_leaves_open_is_refused_with_the_flag_that_settles_it(text, message, flags, events):
    with pytest.raises(UserError, match=message):
        events_of(text)
    assert events_of(text, **flags) == events


@pytest.mark.parametrize("header", ["Created (UTC)", "date_created_gmt", "createdAtUtc"])
def test_a_header_that_says_utc_outranks_the_time_zone(header):
    assert events_of(f"user,{header}\na,2025-01-01 09:00", timezone="Asia/Tokyo") == ["a 01-01T09:00 order"]


def test_a_subscription_has_its_id_and_its_period():
    text = "id,user_id,start_date,canceled_at,interval,interval_count,amount\ns,a,2025-01-01,,month,3,30"
    (row,) = rows_of(text)
    assert (row["event_id"], row["subscription_id"], row["period"]) == ("s-signup", "s", "3mo")


def test_the_mapping_names_a_tables_columns():
    mapping = ["customer_id=Wer", "timestamp=Wann", "amount=data.total"]
    assert events_of("Wer,Wann,Total\na,2025-01-01,5", mapping=mapping) == ["a 01-01 order 5"]

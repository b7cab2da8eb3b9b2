"""Shopify, Stripe and WooCommerce: their webhooks, and their exports beside them."""

import pytest

from tests.harness.files import events_of, rows_of
from tests.harness.vendor_payloads import DAY, JANUARY, shopify_order, shopify_refund, stripe, woocommerce_order

MONTHLY = {"data": [{"price": {"id": "p", "unit_amount": 900, "recurring": {"interval": "month"}}, "quantity": 2}]}


def test_shopifys_export_and_its_webhooks_are_one_customer_with_one_order():
    export = """
        Name,Email,Financial Status,Currency,Total,Created at,Lineitem quantity,Id
        #0,al@x.io,paid,EUR,9.00,2024-12-01 01:00:00 +0100,1,9.00000E+12
        #1,al@x.io,paid,EUR,20.00,2025-01-01 01:00:00 +0100,2,900"""
    assert events_of(export, [shopify_order(), shopify_refund("4.00")]) == [
        "7 12-01 order 9",
        "7 01-01 order 20",
        "7 01-03 refund 4",
    ]


def test_a_shopify_order_that_is_refunded_and_cancelled_is_refunded_once():
    last = shopify_order(
        financial_status="refunded", cancelled_at="2025-01-03T00:00:01Z", refunds=[shopify_refund("20.00")]
    )
    assert events_of([shopify_order(financial_status="pending"), shopify_order(), last]) == [
        "7 01-01 order 20",
        "7 01-03 refund 20",
    ]


def test_a_shopify_refund_in_the_buyers_currency_is_taken_to_the_shops():
    price = {"shop_money": {"amount": "5", "currency_code": "EUR"}}
    price["presentment_money"] = {"amount": "800", "currency_code": "JPY"}
    refund = shopify_refund("1600", "JPY", refund_line_items=[{"subtotal_set": price}])
    assert events_of([shopify_order(), refund])[1] == "7 01-03 refund 10"


def test_a_shopify_checkout_or_test_is_no_order():
    checkout = {"cart_token": "t", "email": "bo@x.io", "created_at": "2025-01-02", "total_price": "5", "line_items": []}
    assert events_of([checkout, shopify_order(id=1, name="#9", test=True), shopify_order()]) == ["7 01-01 order 20"]


def test_stripes_export_and_its_webhooks_count_everything_once():
    export = """
        id,Created date (UTC),Amount,Amount Refunded,Currency,Captured,Refunded date (UTC),Status,Customer ID,Invoice ID
        ch_1,2025-01-01 00:00:00,18.00,0.00,usd,false,,Failed,cus_a,in_1
        ch_2,2025-01-02 00:00:00,18.00,4.10,usd,true,2025-01-04 00:00:00,Paid,cus_a,in_1
        ch_3,2025-01-05 00:00:00,7.00,0.00,usd,true,,Paid,cus_a,"""
    webhooks = [
        stripe("invoice.payment_failed", 1, id="in_1", charge="ch_1"),
        stripe("charge.failed", 1, id="ch_1", invoice="in_1"),
        stripe("charge.succeeded", 2, id="ch_2", invoice="in_1", amount=1800),
        stripe("invoice.paid", 2, id="in_1", charge="ch_2", amount_paid=1800),
        stripe("invoice.payment_succeeded", 2, id="in_1", charge="ch_2", amount_paid=1800),
        stripe("charge.refunded", 4, id="ch_2", amount_refunded=410),
        stripe("charge.succeeded", 5, id="ch_3", invoice=None, amount=700),
    ]
    events = ["cus_a 01-01 payment_failed", "cus_a 01-02 order 18", "cus_a 01-04 refund 4.1", "cus_a 01-05 order 7"]
    assert events_of(export) == events_of(webhooks) == events_of(export, webhooks) == events


def test_stripes_newer_layout_gives_one_order_with_its_subscription():
    parent = {"subscription_details": {"subscription": "sub_1"}}
    (row,) = rows_of(
        [
            stripe("charge.succeeded", 1, id="ch_1", description="Subscription update", amount=900),
            stripe("invoice.paid", 1, id="in_1", amount_paid=900, parent=parent, billing_reason="subscription_cycle"),
        ]
    )
    assert (row["event_id"], row["amount"], row["subscription_id"]) == ("in_1", "9", "sub_1")


def test_a_stripe_cancellation_is_dated_when_asked_for_and_counts_once_beside_the_export():
    export = """
        id,Customer ID,Quantity,Interval,Amount,Status,Start Date (UTC),Cancel At Period End,Canceled At (UTC)
        sub_1,cus_a,2,month,9.00,active,2025-01-01 00:00,true,2025-01-10 00:00"""
    asked = {"id": "sub_1", "items": MONTHLY, "canceled_at": JANUARY + 9 * DAY + 30}
    webhooks = [
        stripe("customer.subscription.created", 1, id="sub_1", status="active", items=MONTHLY),
        stripe("customer.subscription.updated", 5, {"metadata": {}}, id="sub_1", status="active", items=MONTHLY),
        stripe("customer.subscription.updated", 10, status="active", **asked),
        stripe("customer.subscription.deleted", 31, status="canceled", **asked),
    ]
    assert events_of(webhooks) == events_of(export, webhooks) == ["cus_a 01-01 signup 18", "cus_a 01-10 cancel"]


@pytest.mark.parametrize(("currency", "amount"), [("jpy", "5000"), ("isk", "50"), ("huf", "50"), ("kwd", "5")])
def test_stripes_minor_units_are_the_same_in_events_and_in_a_warehouse(currency, amount):
    table = "id,created,customer,amount_due,amount_paid,currency,status,livemode\n"
    table += f"in_1,{JANUARY},cus_a,5000,5000,{currency},paid,true\nin_2,{JANUARY},cus_a,5000,0,{currency},open,true"
    event = stripe("invoice.paid", 1, id="in_1", amount_paid=5000, currency=currency)
    assert events_of([event]) == events_of(table) == [f"cus_a 01-01 order {amount}"]


def test_woocommerces_table_and_its_webhooks_count_everything_once():
    table = """
        id,status,type,total_amount,customer_id,billing_email,date_created_gmt,parent_order_id,transaction_id
        31,wc-completed,shop_order,20.00,0,al@x.io,2025-01-01 00:00:00,0,ch_1
        32,wc-completed,shop_order_refund,-4.00,NULL,NULL,2025-01-03 00:00:00,31,NULL"""
    refunds = [{"id": 32, "total": "-4.00"}]
    webhooks = [woocommerce_order(), *(woocommerce_order(day, refunds=refunds) for day in (3, 6))]
    events = ["al@x.io 01-01 order 20", "al@x.io 01-03 refund 4"]
    assert events_of(table) == events_of(webhooks) == events_of(table, webhooks, timezone="Asia/Tokyo") == events


def test_a_woocommerce_order_cancelled_after_payment_is_a_refund_that_day():
    paid = woocommerce_order(4, status="cancelled", date_paid_gmt="2025-01-01T00:01:00")
    assert events_of([paid, woocommerce_order(5, id=40, status="cancelled")]) == [
        "al@x.io 01-01 order 20",
        "al@x.io 01-04 refund 20",
    ]


def test_an_address_that_was_typed_on_an_order_joins_no_accounts():
    def order(account):
        customer = {"id": account, "email": f"{account}@x.io"}
        return shopify_order(id=account, name=f"#{account}", customer=customer, email="9001@x.io")

    assert events_of([order(9001), order(9002)]) == ["9001 01-01 order 20", "9002 01-01 order 20"]
    at_the_till = [woocommerce_order(id=account, customer_id=account) for account in (1, 2)]
    assert events_of(at_the_till) == ["1 01-01 order 20", "2 01-01 order 20"]
    table = """
        customer_id,billing_email,order_date,total
        1,al@x.io,2025-01-01,5
        ,al@x.io,2025-01-02,6"""
    assert events_of(table) == ["1 01-01 order 5", "al@x.io 01-02 order 6"]

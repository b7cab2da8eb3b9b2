import msgspec
import pytest

from churn_core.errors import BadEvent, LeftOut
from churn_core.events.message import Message
from churn_core.events.money import Currencies
from churn_core.events.normaliser import Normaliser
from churn_core.times import format_iso
from tests.harness.events import day

NOW = day(100)


def read(currencies=None, **fields):
    message = msgspec.convert({"customer_id": "c", "timestamp": day(1), "amount": 20} | fields, Message)
    return Normaliser(NOW, currencies=currencies).read(message)


def kinds(**fields):
    return [(event.type, event.amount) for event in read(**fields)]


@pytest.mark.parametrize(
    "status", ["paid", "wc-completed", "Succeeded", "PARTIALLY_REFUNDED", "Awaiting Shipment", "NULL"]
)
def test_money_taken_is_an_order(status):
    assert kinds(status=status) == [("order", 20)]


@pytest.mark.parametrize(
    "fields",
    [
        *({"status": word} for word in ("pending", "Draft", "open", "uncollectible", "queued", "wc-on-hold", "void")),
        *({"paid": False}, {"paid": "f", "status": "succeeded"}, {"livemode": "FALSE"}, {"is_test": 1}, {"test": True}),
        {"type": "refund", "status": "failed"},
        {"customer_id": "Anonymous"},
    ],
)
def test_what_took_no_money_or_is_nobodys_makes_no_event(fields):
    with pytest.raises(LeftOut):
        read(**fields)


def test_a_failed_order_is_a_failed_payment_with_no_amount():
    assert kinds(status="wc-failed") == kinds(status="declined", paid=False) == [("payment_failed", 0)]


def test_an_unknown_status_names_the_flag_but_only_on_an_order():
    with pytest.raises(BadEvent, match="--map 'status:posted=paid'") as refusal:
        read(status="posted")
    assert refusal.value.reason == "unknown_status"
    assert kinds(type="ticket", status="posted", period={}, order_id=[], test="B") == [("ticket", 20)]


@pytest.mark.parametrize("word", ["Payment", "purchase", "RECURRING", "order_completed", "Placed Order"])
def test_vendors_words_for_a_sale_are_orders(word):
    assert kinds(type=word) == [("order", 20)]


@pytest.mark.parametrize("nobody", ["undefined", "null", "None", "NULL", "", None])
def test_a_placeholder_is_a_guest_if_there_is_an_email_and_otherwise_refused(nobody):
    assert read(customer_id=nobody, email="gil@example.com")[0].customer_id == "gil@example.com"
    with pytest.raises(BadEvent) as refusal:
        read(customer_id=nobody)
    assert refusal.value.reason == "missing_id"


@pytest.mark.parametrize("unit", [1, 10**3, 10**6])
def test_epoch_times_finer_than_milliseconds_read_alike(unit):
    assert read(timestamp=(day(1) + 123) * unit)[0].time == day(1) + 123


def test_two_currencies_are_converted_or_refused_and_never_added():
    first_paid = Currencies()
    read(first_paid, type="view", currency="GBP")
    read(first_paid, currency="usd")
    with pytest.raises(BadEvent, match=r"JPY.*USD.*CURRENCY.*RATES"):
        read(first_paid, currency="JPY")
    assert read(first_paid, type="view", currency="JPY")[0].amount == 0
    assert read(Currencies("USD", {"JPY": 0.01}), currency="jpy", amount=6800)[0].amount == 68


@pytest.mark.parametrize(
    "fields",
    [
        {
            "status": "paid",
            "order_id": 7,
            "event_id": "e",
            "currency": "JPY",
            "subscription_id": "s",
            "period": "Yearly",
        },
        {"status": "refunded", "order_id": 7, "cancelled_at": day(3)},
        {"status": "cancelled", "order_id": 7},
        {"status": "failed"},
        {"type": "refund", "order_id": "o", "customer_id": None, "amount": None},
        {"type": "alias", "previous_id": 5},
        {"type": "alias", "email": "Ann@Example.com"},
        {"type": "details", "details": {"name": "Ann", "tier": 3, "owner": None}},
        {"type": "contacted", "campaign": "spring", "note": "Rang twice."},
        {"type": "churnwatch.snoozed", "until": format_iso(day(400))},
        {"type": "profile", "traits": {"plan": "pro"}},
    ],
)
def test_an_event_that_is_sent_on_reads_as_it_did(fields):
    for event in read(Currencies("USD", {"JPY": 0.01}), **fields):
        sent = msgspec.json.decode(msgspec.json.encode(event.as_message()), type=Message)
        assert Normaliser(NOW).read(sent, "interaction") == [event]

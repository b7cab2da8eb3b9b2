"""Stripe: its events, from before and after its API of 2025-03, its Dashboard's exports, and its warehouse tables."""

import hmac
from dataclasses import replace
from typing import Any

from churn_core.errors import LeftOut
from churn_core.events.message import Message, from_epoch, read_number
from churn_core.events.money import minor_units
from churn_core.events.normaliser import leave_out_tests
from churn_core.times import MINUTE, SECOND
from churn_io.settings import Settings
from churn_io.sources.vendors import (
    Document,
    Fields,
    Headers,
    Layout,
    VendorFormat,
    VendorWebhook,
    at,
    cancellation_id,
    items_at,
    person,
)

SIGNATURE_TOLERANCE = 5 * MINUTE
_OWN_MINOR_UNITS = {"ISK": 100, "UGX": 100, "IQD": 100, "LYD": 100, "MGA": 1}
"""The currencies whose minor units Stripe counts differently from ISO 4217."""
_INVOICE_CHARGES = ("Subscription creation", "Subscription update", "Payment for Invoice")
"""Since the API of 2025-03 a charge does not name its invoice, and only these descriptions show that it has one."""


def _minor_units(currency: Any) -> int:
    return _OWN_MINOR_UNITS.get(code := str(currency).upper()) or minor_units(code)


def _money(minor: Any, currency: Any) -> Fields:
    return {"amount": read_number(minor, "amount") / _minor_units(currency), "currency": currency}


def _id_of(value: Any) -> Any:
    """Stripe gives either an id or, when it is expanded, the whole object."""
    return value.get("id") if isinstance(value, dict) else value


def _recognises(document: Document) -> bool:
    is_event = document.get("object") == "event" or str(document.get("id")).startswith("evt_")
    return is_event and isinstance(at(document, "data", "object"), dict)


def _read(event: Document, settings: Settings) -> list[Fields]:
    leave_out_tests(livemode=event.get("livemode"))
    thing = event["data"]["object"]
    when = event.get("created")
    before = at(event, "data", "previous_attributes") or {}
    resource, _, action = str(event.get("type")).rpartition(".")
    if resource == "customer" and action in ("created", "updated"):
        return person(thing.get("id"), when, name=thing.get("name"), email=thing.get("email"))[1]
    read = {"invoice": _invoice, "charge": _charge, "customer.subscription": _subscription}.get(resource)
    if not (read and (fields := read(thing, action, before))):
        raise LeftOut("Stripe events that say nothing new")
    customer_id = _id_of(thing.get("customer"))
    # A card's billing address may be anyone's, so it only stands for a guest.
    typed = thing.get("receipt_email") or (None if customer_id else at(thing, "billing_details", "email"))
    name = thing.get("customer_name") or (None if customer_id else at(thing, "billing_details", "name"))
    customer, about = person(customer_id, when, name=name, email=thing.get("customer_email"), typed=typed)
    if customer is None and fields["type"] != "refund":
        raise LeftOut("rows with no customer")
    return [{"customer_id": customer, "timestamp": when, "event_id": event.get("id")} | fields, *about]


def _invoice(invoice: Document, action: str, before: Document) -> Fields | None:
    if action == "payment_failed":
        # An export has the failure under its charge's id, so the same id is used here.
        return {"type": "payment_failed"} | ({"event_id": charge} if (charge := _id_of(invoice.get("charge"))) else {})
    # Stripe sends both of these events for one payment. A trial's invoice counts as paid too, with an amount of zero.
    if action not in ("paid", "payment_succeeded") or not invoice.get("amount_paid"):
        return None
    subscription = invoice.get("subscription") or at(invoice, "parent", "subscription_details", "subscription")
    # A proration or a usage bill is not the plan's price.
    renews = invoice.get("billing_reason") in ("subscription_create", "subscription_cycle", "subscription", None)
    periods = (_period(line) for line in items_at(invoice, "lines", "data"))
    return _money(invoice["amount_paid"], invoice.get("currency")) | {
        "type": "order",
        "event_id": invoice.get("id"),
        "order_id": _id_of(invoice.get("charge")),
        "subscription_id": _id_of(subscription) if renews else None,
        "period": next(filter(None, periods), None) if subscription and renews else None,
    }


def _charge(charge: Document, action: str, before: Document) -> Fields | None:
    if action == "refunded":
        # The charge has the sum of all its refunds so far.
        total = read_number(charge.get("amount_refunded"), "amount_refunded")
        money = _money(total - read_number(before.get("amount_refunded"), "amount_refunded"), charge.get("currency"))
        return money | {
            "type": "refund",
            "event_id": f"{charge.get('id')} refunded {total:.0f}",
            "order_id": charge.get("id"),
        }
    if charge.get("invoice") or (
        "invoice" not in charge and str(charge.get("description")).startswith(_INVOICE_CHARGES)
    ):
        return None
    if action == "failed":
        return {"type": "payment_failed", "event_id": charge.get("id")}
    if action not in ("succeeded", "captured") or charge.get("captured") is False:
        return None
    money = _money(charge.get("amount_captured") or charge.get("amount"), charge.get("currency"))
    return money | {"type": "order", "event_id": charge.get("id")}


def _subscription(subscription: Document, action: str, before: Document) -> Fields | None:
    name = subscription.get("id")
    status = subscription.get("status")
    if status in ("incomplete", "incomplete_expired") or action not in ("created", "updated", "deleted"):
        return None
    # `canceled_at` is when it was asked for, even if the subscription runs on to the end of its period.
    if asked_at := subscription.get("canceled_at"):
        return {
            "type": "cancel",
            "event_id": cancellation_id(name, from_epoch(asked_at)),
            "timestamp": asked_at,
            "subscription_id": name,
        }
    if action == "deleted":
        return {"type": "cancel", "subscription_id": name}
    items = items_at(subscription, "items", "data") or [subscription]
    prices = (read_number(at(each, "price", "unit_amount") or at(each, "plan", "amount"), "amount") for each in items)
    total = sum(
        price * read_number(at(each, "quantity") or 1, "quantity") for price, each in zip(prices, items, strict=True)
    )
    fields = {"type": "signup", "subscription_id": name, "period": _period(items[0])}
    fields |= _money(total, subscription.get("currency") or at(items[0], "plan", "currency"))
    if action == "created" or before.get("status") == "incomplete":
        return fields | {"event_id": f"{name}-signup"}
    # A withdrawn cancellation or a change of plan is a new sign-up. A renewal also changes the items, so the prices are
    # compared.
    was = [at(each, "price", "id") or at(each, "plan", "id") for each in items_at(before, "items", "data")]
    other_plan = bool(was) and was != [at(each, "price", "id") or at(each, "plan", "id") for each in items]
    return fields if before.get("canceled_at") or other_plan or "plan" in before or "quantity" in before else None


def _period(item: Any) -> str | None:
    recurring = at(item, "price", "recurring") or at(item, "plan")
    return f"{at(recurring, 'interval_count') or 1} {unit}" if (unit := at(recurring, "interval")) else None


def _signed(headers: Headers, body: bytes, secret: str, now: int) -> bool:
    """Any one signature may match, since Stripe sends several while a secret is being replaced."""
    parts = [part.strip().partition("=") for part in headers.get("stripe-signature", "").split(",")]
    sent_at = next((value for key, _, value in parts if key == "t"), "")
    if not (sent_at.isascii() and sent_at.isdecimal() and len(sent_at) < 20):
        return False
    expected = hmac.digest(secret.encode(), f"{sent_at}.".encode() + body, "sha256").hex().encode()
    matches = [hmac.compare_digest(expected, value.encode(errors="replace")) for key, _, value in parts if key == "v1"]
    return any(matches) and abs(now - int(sent_at) * SECOND) <= SIGNATURE_TOLERANCE


def _match_webhook_ids(message: Message) -> None:
    """Gives an export's refund the id that its webhook has, and leaves out the free invoices that webhooks skip too."""
    if message.type == "refund" and isinstance(message.amount, float):
        message.event_id = f"{message.order_id} refunded {message.amount * _minor_units(message.currency):.0f}"
    elif message.amount == 0 and message.paid:
        raise LeftOut("invoices for nothing")


def _in_a_warehouse(export: Layout) -> Layout:
    """The same export as a warehouse holds it. Those tables have the API's own fields, so amounts are in minor
    units."""
    marks = (*export.marks, "livemode fivetransynced airbyteextractedat balancetransactionid balancetransaction")
    return replace(export, marks=marks, minor_units=_minor_units)


_COLUMNS = {"customer_id": "customerid customer", "email": "customeremail receiptemail", "livemode": "livemode mode"}
_EXPORTS = (
    Layout(
        ("id", "amountdue", "charge chargeid billingreason attemptcount billing livemode finalizedat"),
        _COLUMNS
        | {
            "timestamp": "date created createddate invoicedate createdat",
            "event_id": "id",
            "order_id": "charge chargeid",
            "amount": "amountpaid total amountdue",
            "subscription_id": "subscription subscriptionid",
            "type": "",
            "period": "",
        },
        amend=_match_webhook_ids,
    ),
    Layout(
        ("id", "amount", "amountrefunded", "captured sellermessage convertedamount statementdescriptor livemode"),
        _COLUMNS | {"event_id": "invoiceid invoice", "order_id": "id", "amount": "amount", "type": ""},
        amend=_match_webhook_ids,
    ),
    Layout(
        ("id", "cancelatperiodend", "canceledat"),
        _COLUMNS | {"subscription_id": "id", "order_id": "", "line_id": "", "started_at": "startdate start"},
        kind="subscriptions",
    ),
)

VENDOR = VendorFormat(
    _recognises,
    _read,
    VendorWebhook(_signed),
    exports=(*map(_in_a_warehouse, _EXPORTS), *_EXPORTS),
    customer_prefix="cus_",
)

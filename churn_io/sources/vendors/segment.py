"""Segment's calls, which RudderStack sends too."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

from churn_core.errors import BadEvent, LeftOut
from churn_core.events.ids import BLANKS, is_nobody
from churn_core.events.message import read_number
from churn_core.events.normaliser import kind_of
from churn_core.events.periods import format_period, read_period
from churn_core.events.rows import CANCEL, CHANGES, MAX_TRAITS, ORDER, REFUND, SIGNUP, classify
from churn_io.settings import Settings
from churn_io.sources.vendors import Document, Fields, VendorFormat, at, full_name, items_at, items_bought, person

CALLS = ("track", "identify", "alias", "page", "screen", "group")
# Names match by their letters alone, as in Segment's libraries. `classify` knows those of orders and refunds.
_TYPES = {"accountcreated": "signup", "trialstarted": "signup", "accountdeleted": "cancel"}
_ORDER_CANCELLED = re.compile(r"ordercancell?ed|cancell?edorder")
_NOT_THE_CUSTOMERS_DOING = re.compile(
    r"(email|sms|pushnotification)(sent|delivered|bounced)|pushnotificationreceived|experimentviewed"
    r"|audience(entered|exited)|trialended|alias|group"
)
_NO_KNOWN_CUSTOMER = "calls that are no known customer's doing"


def _recognises(call: Document) -> bool:
    return str(call.get("type")).lower() in (*CALLS, "delete") and not call.keys().isdisjoint(
        ("userId", "anonymousId", "groupId")
    )


def _read(call: Document, settings: Settings) -> list[Fields]:
    kind = call["type"] = call["type"].lower()
    of_account = settings.customer_is == "account"
    if kind == "delete":
        raise BadEvent(
            "bad_field", "only `receive` acts on a request for erasure: run `churnwatch forget` for this one"
        )
    name = call.get("event") if kind == "track" else kind
    if not (isinstance(name, str) and name.strip()):
        raise BadEvent("bad_field", "a track call needs an event name")
    customer = _account(call) if of_account else call.get("userId")
    fields = {
        "customer_id": None if is_nobody(customer) else customer,
        "timestamp": _first(call, "timestamp", "originalTimestamp", "receivedAt", "sentAt"),
        "event_id": call.get("messageId"),
    }
    vocabulary = settings.vocabulary()
    mapped = None if vocabulary.given("type", name) is None else vocabulary.type(name)
    if kind in ("track", "page", "screen"):
        return _activity(call, fields, name, mapped, of_account=of_account)
    # A call about a user must not describe or join accounts, and a call about an account must not describe a user.
    if fields["customer_id"] is None or (kind == "group") != of_account:
        raise LeftOut(_NO_KNOWN_CUSTOMER)
    return [_alias(call, fields)] if kind == "alias" else _profile(call, fields)


def _first(record: Any, *keys: str) -> Any:
    for key in keys if isinstance(record, dict) else ():
        if (value := record.get(key)) is not None and str(value).strip().lower() not in BLANKS:
            return value
    return None


def _account(call: Document) -> Any:
    places = call, call.get("context"), call.get("properties")
    found = (_first(place, "groupId", "group_id", "account_id", "accountId") for place in places)
    return next((each for each in found if each is not None), None)


def _alias(call: Document, fields: Fields) -> Fields:
    previous = call.get("previousId")
    # Anonymous calls are never read, so a browser's id would only use up one of the customer's ids.
    if is_nobody(previous) or previous == call.get("anonymousId"):
        raise LeftOut("aliases that join nobody")
    return fields | {"type": "alias", "previous_id": previous}


def _profile(call: Document, fields: Fields) -> list[Fields]:
    # The context's traits are the user's, even in a group call.
    traits = call.get("traits") or (at(call, "context", "traits") if call["type"] == "identify" else None)
    traits = traits if isinstance(traits, dict) else {}
    parts = {
        "first_name": _first(traits, "firstName", "first_name"),
        "last_name": _first(traits, "lastName", "last_name"),
    }
    name = _first(traits, "name") or full_name(parts)
    _, about = person(
        fields["customer_id"], fields["timestamp"], name=name, email=traits.get("email"), phone=traits.get("phone")
    )
    if call["type"] == "group":
        # One person may be the contact of several accounts.
        about = [message for message in about if message["type"] != "alias"]
    return [fields | {"type": "profile", "traits": dict(islice(traits.items(), MAX_TRAITS))}, *about]


def _activity(call: Document, fields: Fields, name: str, mapped: str | None, *, of_account: bool) -> list[Fields]:
    letters = re.sub(r"[\W_]", "", name.lower())
    properties = call.get("properties")
    order_id = _first(properties, "order_id", "orderId") or None
    # RudderStack's Shopify source tells of one sale up to three times. The server's calls carry Shopify's own order.
    order = at(call, "context", "shopifyDetails") if _from_shopify(call) else None
    order = order if isinstance(order, dict) and "financial_status" in order else {}
    if _from_shopify(call) and (order_id := order.get("id") or order_id):
        order_id = str(order_id).rpartition("/")[2]
    # With no order id, nothing shows that the order had been paid, and the call stays an interaction.
    cancels_order = mapped is None and order_id is not None and bool(_ORDER_CANCELLED.fullmatch(letters))
    ours = "order" if cancels_order else mapped or _usual_type(call, name, letters, of_account=of_account)
    kind = kind_of(ours)
    fields = fields | {"type": ours}
    about: list[Fields] = []
    if cancels_order:
        # A call with no customer must be a refund, because only a refund can find its customer by its order.
        undone = {"type": "refund"} if fields["customer_id"] is None else {"status": "cancelled"}
        return [fields | undone | {"order_id": order_id}]
    if kind == REFUND:
        fields |= _money(properties, by_products=True) | {"order_id": order_id}
        if order_id is not None:
            return [fields]
    if kind == ORDER:
        # One order is often sent twice, by the browser and by the server.
        fields |= _money(properties) | {"event_id": order_id or fields["event_id"]}
        if _from_shopify(call):
            fields |= {"status": at(order or properties, "financial_status"), "test": at(order or properties, "test")}
        if order.get("total_price"):
            fields |= {
                "amount": order["total_price"],
                "currency": order.get("currency"),
                "updated_at": order.get("updated_at"),
            }
    is_change = classify(ours)[1] in CHANGES
    if (kind in (ORDER, SIGNUP, CANCEL) or is_change) and (subscription := _subscription(properties)):
        fields |= subscription | (_money(properties) if kind == SIGNUP or is_change else {})
    if kind == CANCEL:
        fields["reason"] = _first(properties, "reason", "cancellation_reason", "cancel_reason")
    if kind in (ORDER, REFUND) and not of_account:
        email = at(call, "context", "traits", "email") or at(call, "traits", "email")
        # An address among the properties may be that of a gift's recipient, so it only stands for a guest.
        bought = items_bought(items_at(properties, "products")) if kind == ORDER else None
        typed = at(properties, "email") if fields["customer_id"] is None else None
        fields["customer_id"], about = person(
            fields["customer_id"], fields["timestamp"], name=None, email=email, typed=typed, last_bought=bought
        )
    passive = at(call, "context", "active") is False and kind not in (ORDER, REFUND, SIGNUP, CANCEL)
    if fields["customer_id"] is None or passive:
        raise LeftOut(_NO_KNOWN_CUSTOMER)
    return [fields, *about]


def _usual_type(call: Document, name: str, letters: str, *, of_account: bool) -> str:
    if _NOT_THE_CUSTOMERS_DOING.fullmatch(letters):
        raise LeftOut(_NO_KNOWN_CUSTOMER)
    if letters == "ordercreated" and _from_shopify(call):
        return "order"
    if of_account and letters in ("signedup", "signup"):
        # A new user does not start the account again.
        return "User Signed Up"
    return _TYPES.get(letters, name)


def _from_shopify(call: Document) -> bool:
    """Whether the call came from RudderStack's Shopify source, which passes on Shopify's webhooks."""
    source = f"{at(call, 'context', 'integration', 'name')} {at(call, 'context', 'library', 'name')}"
    return "shopify" in source.lower() or bool(at(call, "integrations", "SHOPIFY"))


def _money(properties: Any, *, by_products: bool = False) -> Fields:
    """`by_products` is for a partial refund, which may list only what came back."""
    products = items_at(properties, "products")
    amount = _first(properties, "total", "revenue", "value")
    counts = [count if isinstance(count := at(product, "quantity"), int | float) else 1 for product in products]
    if amount is None and by_products:
        prices = (read_number(at(product, "price"), "price") for product in products)
        amount = sum(price * count for price, count in zip(prices, counts, strict=True))
    return {"amount": amount, "quantity": sum(counts) or None, "currency": _first(properties, "currency")}


def _subscription(properties: Any) -> Fields:
    fields = {"subscription_id": _first(properties, "subscription_id", "subscriptionId")}
    period = _first(properties, "billing_period", "billingPeriod", "billing_interval", "interval", "period")
    # Segment's specification has no billing period, so such a property may mean something else. It is then ignored.
    if isinstance(period, str):
        with suppress(BadEvent):
            fields["period"] = format_period(read_period(period))
    return {name: value for name, value in fields.items() if value is not None}


VENDOR = VendorFormat(_recognises, _read)

"""The normaliser: the one set of rules by which a message becomes events, for files, topics and webhooks alike.

A vendor's file, a table's columns and a mapping only say where the fields are, and give a `Message`. This module then
decides, in this order, whether it is a test, its type, whose it is, its time, whether money was taken, and its amount
in the shop's currency. A reader that needs one of those answers early calls the same function for it.
"""

from contextlib import suppress
from datetime import UTC, tzinfo
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from churn_core.errors import BadEvent, LeftOut
from churn_core.events.ids import BLANKS, GUESTS, NOBODY, id_or_email, is_email, usual_spelling
from churn_core.events.message import MAX_NUMBER, MAX_TEXT_CHARS, Message, read_flag, read_number, read_text, read_time
from churn_core.events.money import Currencies
from churn_core.events.notes import CANCEL_REASON, Note, NoteKind
from churn_core.events.periods import format_period, read_period
from churn_core.events.rows import (
    AS_GIVEN,
    CANCEL,
    CHANGES,
    CONTACT,
    IF_PAID,
    IF_STILL_PAUSED,
    INTERACTION,
    NO_RESTART,
    ORDER,
    PAYMENT_LINK,
    REFUND,
    REST_OF_ORDER,
    RUNNING_TOTAL,
    SIGNUP,
    STAND_IN,
    TRAIT,
    classify,
)
from churn_core.events.vocabulary import Status, meaning_of, read_status
from churn_core.times import FOREVER, format_iso

ONLY_NOTES = -1
"""The kind of an event, such as an alias, that has notes and makes no row."""
MAX_DETAILS = 64
MAX_NOTE_CHARS = 2000
ACTION_TYPES: dict[str, NoteKind] = {
    "contacted": "contacted",
    "churnwatch.snoozed": "snoozed",
    "churnwatch.dismissed": "dismissed",
    "churnwatch.lost": "lost",
    "churnwatch.reopened": "reopened",
    "churnwatch.assigned": "assigned",
    "churnwatch.undone": "undone",
}
_FIELD_OF_NAME = {"alias": "previous_id", "email": "email", "snoozed": "until", "lost": "reason"}


class Event(msgspec.Struct, gc=False):
    """A checked event. Its amount is in the shop's currency, and never negative."""

    customer_id: str
    """The id as the source spelt it. It is empty for a refund that names only its order."""
    time: int
    kind: int
    type: str
    event_id: str = ""
    amount: float = 0.0
    quantity: float = 0.0
    currency: str = ""
    order_id: str = ""
    subscription_id: str = ""
    period: int = 0
    scope: int = AS_GIVEN
    traits: dict[str, Any] | None = None
    notes: tuple[Note, ...] = ()
    version: int = 0
    refunded: float = 0.0
    payment_id: str = ""

    def as_message(self) -> Message:
        """A message that reads as this same event in any time zone, and with no mapping or rates."""
        message = Message(
            self.customer_id or None,
            self.time,
            self.type,
            self.event_id or None,
            self.amount or None,
            self.quantity or None,
            self.traits,
            self.order_id or None,
            self.subscription_id or None,
            format_period(self.period) if self.period else None,
            self.currency or None,
            updated_at=format_iso(self.version) if self.version else None,
            refunded=self.refunded or None,
            restarts=False if self.scope == NO_RESTART else None,
            payment_id=self.payment_id or None,
            **self.fields_of_notes(),
        )
        if self.scope == IF_PAID:
            message.type = "order"
            message.status = "cancelled"
        return message

    def fields_of_notes(self) -> dict[str, Any]:
        """The fields in which a message carries this event's notes."""
        if self.type == "details" and self.kind == ONLY_NOTES:
            return {"details": {note.name: note.value for note in self.notes}}
        if not self.notes:
            return {}
        (note,) = self.notes
        if self.kind == CANCEL:
            return {"reason": note.value}
        if note.kind == "unmerge":
            return {"details": {"link": note.name}} if note.name else {}
        fields = {"note": note.value or None, "by": note.by or None, "action_id": note.action_id or None}
        if note.kind == "assigned":
            return {"details": {"owner": note.name, "previous_owner": note.previous_owner}, **fields}
        return {_FIELD_OF_NAME.get(note.kind, "campaign"): note.name or None, **fields}


class Normaliser:
    def __init__(self, now: int, zone: tzinfo = UTC, currencies: Currencies | None = None) -> None:
        self._now = now
        self.zone = zone
        self.currencies = currencies or Currencies()

    def read(self, message: Message, default_type: str = "order") -> list[Event]:
        """Raises BadEvent for a message that is wrong, and LeftOut for a valid one that makes no event."""
        if not (message.livemode is message.is_test is message.test is None):
            leave_out_tests(message.livemode, message.is_test, message.test)
        kind, name = _classify(message.type or default_type, default_type)
        amount = read_number(message.amount, "amount")
        if kind == ORDER and amount < 0:
            kind = REFUND
            name = "refund"
        order_id = _optional(message.order_id, "order_id") if kind <= REFUND and message.order_id is not None else ""
        event = Event(
            _customer(message, needed=not (kind == REFUND and order_id)),
            read_time(message.timestamp, self.zone, self._now),
            kind,
            name,
            read_text(message.event_id, "event_id"),
            abs(amount),
            abs(read_number(message.quantity, "quantity")),
            order_id=order_id,
        )
        of_a_subscription = kind in (ORDER, SIGNUP, CANCEL) or name in CHANGES
        if not (message.subscription_id is message.period is None) and of_a_subscription:
            event.subscription_id = _optional(message.subscription_id, "subscription_id")
            if kind != CANCEL and (period := _optional(message.period, "period")):
                event.period = read_period(period)
        # A change of status that repeats no amount must not replace the version that had one.
        if message.updated_at and kind in (ORDER, REFUND, SIGNUP) and message.amount is not None:
            with suppress(BadEvent):
                event.version = read_time(message.updated_at, self.zone, self._now)
        if message.payment_id in (RUNNING_TOTAL, IF_STILL_PAUSED, STAND_IN):
            event.payment_id = message.payment_id
        if kind == ORDER:
            events = self._order(event, message)
        elif kind == REFUND and message.payment_id and order_id and message.amount is None:
            return [replace(event, scope=PAYMENT_LINK, payment_id=read_text(message.payment_id, "payment_id"))]
        elif kind == REFUND:
            if payment_status(message) != "paid":
                raise LeftOut("refunds that were not made")
            event.scope = REST_OF_ORDER if order_id and not amount else AS_GIVEN
            events = [event]
        elif kind == CANCEL and (reason := _optional(str(message.reason or "")[:MAX_TEXT_CHARS], "reason")):
            note = Note(usual_spelling(event.customer_id), "detail", CANCEL_REASON, event.time, reason)
            return [replace(event, notes=(note,))]
        elif kind == TRAIT:
            if message.traits is None:
                raise BadEvent("bad_field", "a profile event needs a traits object")
            return [replace(event, traits=message.traits)]
        else:
            events = [self._with_notes(event, message) if kind in (INTERACTION, CONTACT) else event]
        if message.currency is not None and events[0].amount:
            self._convert(events[0], message.currency)
        return events

    def _order(self, order: Event, message: Message) -> list[Event]:
        """Only money taken is an order."""
        own_id = order.event_id
        if not (message.refunded is message.restarts is message.payment_id is None):
            # A flag such as `"refunded": true` gives no amount.
            if read_flag(message.refunded) is None or isinstance(message.refunded, float):
                order.refunded = min(abs(read_number(message.refunded, "refunded")), order.amount)
            order.scope = NO_RESTART if read_flag(message.restarts) is False else AS_GIVEN
            order.payment_id = _optional(message.payment_id, "payment_id")
        if order.order_id and (not order.event_id or message.status is not None):
            # Each change of an order's status comes as a message with its own id, so the order is known by its order
            # id.
            order.event_id = order.order_id
        if message.status is None and message.paid is None and message.cancelled_at is None:
            return [order]
        status = payment_status(message)
        cancelled = _optional(message.cancelled_at, "cancelled_at", number=True)
        if status == "failed":
            return [Event(order.customer_id, order.time, INTERACTION, "payment_failed", order.event_id)]
        if status == "unpaid":
            raise LeftOut("orders that were not paid")
        if status == "paid" and not cancelled:
            return [order]

        order_id = order.order_id or order.event_id
        at = max(read_time(cancelled, self.zone, self._now, "cancelled_at"), order.time) if cancelled else order.time
        was_paid = read_flag(message.paid) or (status == "paid" and bool(_optional(message.status, "status")))
        refund = Event(order.customer_id, at, REFUND, "refund", order_id=order_id, scope=IF_PAID)
        if was_paid and at > order.time:
            order.event_id = order.event_id or f"{format_iso(order.time)} {order.amount:g}"
            return [order, replace(refund, order_id=order_id or order.event_id)]
        if not order_id:
            raise LeftOut("cancelled orders")
        # Another message may say that this order had been paid, so keep a refund that counts only in that case.
        return [replace(refund, event_id=own_id if own_id != order_id else "")]

    def _convert(self, event: Event, currency: Any) -> None:
        currencies = self.currencies
        if event.kind not in (ORDER, REFUND, SIGNUP) and event.type not in CHANGES:
            # An interaction's price in an unknown currency becomes zero. It is not worth a dead letter.
            event.amount *= (currencies.rate(str(currency).strip().upper()) or 0.0) if currencies.own else 1.0
        elif code := _optional(currency, "currency").upper():
            event.amount *= currencies.require_rate(code)
            event.refunded *= currencies.require_rate(code)
            event.currency = currencies.own or code
            currencies.note_payment(event)
        if event.amount > MAX_NUMBER:
            raise BadEvent("bad_number", f"amount is over {MAX_NUMBER:g} in {currencies.own}")

    def _with_notes(self, event: Event, message: Message) -> Event:
        customer = usual_spelling(event.customer_id)
        at = event.time
        name = event.type.lower()
        if name == "alias":
            notes = (link_note(customer, at, message.previous_id, message.email),)
        elif name == "details" and isinstance(message.details, dict):
            return Event(event.customer_id, at, ONLY_NOTES, name, notes=detail_notes(customer, at, message.details))
        elif name == "churnwatch.unmerge":
            link = message.details.get("link") if isinstance(message.details, dict) else None
            notes = (Note(customer, "unmerge", read_text(link, "details.link"), at),)
        elif action := ACTION_TYPES.get(name):
            notes = (self._action(customer, action, at, message),)
        else:
            return event
        if event.kind == CONTACT:
            return replace(event, notes=notes)
        return Event(event.customer_id, at, ONLY_NOTES, name, notes=notes)

    def _action(self, customer: str, kind: NoteKind, at: int, message: Message) -> Note:
        about = previous_owner = ""
        action_id = read_text(message.action_id, "action_id")
        if kind == "contacted":
            about = read_text(message.campaign, "campaign")
        elif kind == "lost":
            about = read_text(message.reason, "reason")
        elif kind == "snoozed":
            about = format_iso(read_time(message.until, self.zone, FOREVER // 1000, "until"))
        elif kind == "assigned":
            if not isinstance(message.details, dict):
                raise BadEvent("bad_field", "an assignment needs details with an owner")
            about = read_text(message.details.get("owner"), "owner")
            previous_owner = read_text(message.details.get("previous_owner"), "previous_owner")
        elif kind == "undone" and not action_id:
            raise BadEvent("bad_field", "undoing needs the action_id of the action to take back")
        text = read_text(message.note, "note", MAX_NOTE_CHARS)
        return Note(customer, kind, about, at, text, read_text(message.by, "by"), action_id, previous_owner)


def leave_out_tests(livemode: Any = None, is_test: Any = None, test: Any = None) -> None:
    """Raises LeftOut if any of a record's flags says that it is a test."""
    if read_flag(livemode) is False or read_flag(is_test) or read_flag(test):
        raise LeftOut("test rows")


def payment_status(message: Message) -> Status:
    """Whether money was taken. An order with no status was paid, unless its `paid` flag is false."""
    word = _optional(message.status, "status")
    status = read_status(word) if word else "paid"
    return "unpaid" if status == "paid" and read_flag(message.paid) is False else status


def keep_vendors_event_id(message: Message) -> None:
    """Restates a paid status as the `paid` flag, for a vendor whose exports and webhooks share an event id.

    An order that has a status is otherwise known by its order id, which one of the two may lack.
    """
    if message.event_id and message.paid is not False and meaning_of(str(message.status)) == "paid":
        message.status = None
        message.paid = True


@lru_cache(4096)
def kind_of(event_type: str | None) -> int:
    """The kind of row that a type makes. In a file, a message with no type is an order."""
    return classify(event_type or "order")[0]


def is_refund(message: Message) -> bool:
    """For a table's message, whose amount is a number already. An order with a negative amount is a refund too."""
    kind = kind_of(message.type)
    return kind == REFUND or (kind == ORDER and isinstance(message.amount, float) and message.amount < 0)


@lru_cache(4096)
def _classify(event_type: str, default_type: str) -> tuple[int, str]:
    return classify(read_text(event_type, "type") or default_type)


def _optional(value: Any, field: str, *, number: bool = False) -> str:
    if value is None:
        return ""
    text = str(value).strip() if number else read_text(value, field)
    return "" if text.lower() in BLANKS else text


def _customer(message: Message, *, needed: bool) -> str:
    given = read_text(message.customer_id, "customer_id")
    customer = id_or_email(given, message.email)
    if customer or not needed:
        return customer if customer is given else read_text(customer, "email")
    if given.lower() in GUESTS:
        raise LeftOut("rows with no customer")
    raise BadEvent("missing_id", f"customer_id {given!r} names nobody" if given else "customer_id is missing")


def link_note(customer: str, at: int, previous_id: Any, email: Any) -> Note:
    """The note that an alias makes. `customer` must be in its usual spelling."""
    if previous_id is None and not is_email(email):
        raise BadEvent("bad_field", "an alias needs a previous_id")
    kind: NoteKind = "email" if previous_id is None else "alias"
    other = read_text(email if kind == "email" else previous_id, "previous_id")
    if other.lower() in NOBODY or (other := usual_spelling(other)) == customer:
        raise LeftOut("aliases that join nobody")
    return Note(customer, kind, other, at)


def detail_notes(customer: str, at: int, details: dict[str, Any]) -> tuple[Note, ...]:
    """A note for each detail that is not a list or an object. `customer` must be in its usual spelling."""
    if len(details) > MAX_DETAILS:
        raise BadEvent("oversized", f"a customer has at most {MAX_DETAILS} details")
    notes = []
    for field, value in details.items():
        # Nearly every detail is a short text, which needs no more checks.
        if isinstance(value, str) and len(field) + len(value) <= MAX_TEXT_CHARS and (name := field.strip()):
            notes.append(Note(customer, "detail", name, at, value.strip()))
        elif field.strip() and not isinstance(value, dict | list):
            name = read_text(field, "a detail's name")
            notes.append(Note(customer, "detail", name, at, read_text(_as_text(value), field)))
    return tuple(notes)


def _as_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else f"{value:.15g}" if isinstance(value, float) else value

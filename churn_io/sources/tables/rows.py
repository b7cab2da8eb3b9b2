"""Turns one row of a table into messages, for the normaliser to judge."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property, lru_cache, partial
from typing import Any

import msgspec
from msgspec.structs import replace

from churn_core.errors import BadEvent, LeftOut
from churn_core.events.ids import id_or_email
from churn_core.events.message import Message, from_datetime, read_flag, read_number, read_time
from churn_core.events.normaliser import is_refund, keep_vendors_event_id, kind_of, payment_status
from churn_core.events.notes import INVOLUNTARY
from churn_core.events.periods import read_period
from churn_core.events.rows import INTERACTION, ORDER, REFUND
from churn_core.events.vocabulary import Translation, meaning_of
from churn_core.times import DAY, FOREVER, SECOND, format_iso
from churn_io.clock import wall_clock
from churn_io.settings import Settings
from churn_io.sources.tables.amounts import Amounts
from churn_io.sources.tables.cells import Dates, Numbers, as_id, as_text, in_zone, zone_named
from churn_io.sources.tables.columns import NAMES, SEGMENT, Columns, is_among, key_of
from churn_io.sources.vendors import cancellation_id

Row = dict[str, Any]
"""A row's cells, keyed by field."""
Cells = Callable[..., Iterable[Any]]
"""Gives every cell in the table's columns for some fields."""

_BASIC = {"customer_id", "timestamp", "type", "event_id", "amount", "unit_price", "quantity", "currency"}
_FLAGS = ("current", "valid", "invalid", "is_cancel", "is_refund", "is_trial")
STATUS_FIELDS = ("status", "order_status", "paid", "captured", "cancelled", "cancelled_at", "deleted_at", "failed_at")
_TIMES = ("timestamp", *(field for field in NAMES if field.endswith("_at") and field != "started_at"))
_CREDIT_NUMBER = re.compile(r"(cn|crn|cm|cr|credit|gs|av|nc|rf|ref|refund|ret|rma)(?=[-_/ #]?\d)", re.I)
DETAILS = ("name", "phone", "marketing_consent", "plan", "owner", "last_bought")
"""What a row may say about its customer, besides an e-mail address."""
REPLACED = "rows that another row of the same order replaces"
NOT_PAID = "orders that were not paid"
_NEVER_BEGAN = {"incomplete", "incompleteexpired", "pending", "future", "draft", "autodraft", "trash", "test"}
_ENDED = {"cancelled", "canceled", "expired", "ended", "churned", "terminated"}
NO_SALE = re.compile(r"view|cart|click|search|wish|log.?in|visit|fail|declin|begin|start|trial", re.I)
"""Matches the name of an event that may carry a price and yet takes no money."""
_USUAL_TIME = re.compile(r"20\d\d-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d(:\d\d)?)?)?", re.ASCII)
_LAST_READABLE = 10**14 - 2 * DAY
"""A time in milliseconds beyond this, in the year 5138, would be taken for one in microseconds."""
_TYPED_ADDRESS = re.compile("billing|receipt|buyer|shipping|purchase|checkout")
"""Matches the name of a column whose address was typed at the checkout, and need not be the account's."""
MODES = dict.fromkeys(("live", "production", "prod"), True) | dict.fromkeys(
    ("test", "testing", "sandbox", "staging", "dev", "development", "demo", "qa"), False
)
_NO_SALE_IN_A_LEDGER = (
    "payout(s|cancel|failure)? (stripe|google|paypal|application|processing|transaction|bank|listing)?fee(s|refund)? "
    "transfer(s|refund)? withdrawal tax(refund)? reserve(dfunds)? currencyconversion expense billpayment(check)? "
    "journal(entry)? estimate quote purchaseorder"
)
_USUAL_TYPES = {
    "order": "(initial|nonrenewing)purchase revenueamount",
    "refund": "salescreditnote refundreceipt chargerefund",
}
_TYPES_OF_MEMBERS = {
    "cancel": "cancell?(ation|ed) churn(ed)?",
    "signup": "trialstart(ed)? starttrial",
    "paused": "pause",
    "resumed": "resume unpause",
}
_TYPE_OF_ROWS = {"refunds": "refund", "activity": "interaction"}
_INVOLUNTARY = re.compile(r"billing.?(error|issue)|payment.?fail|failed.?payment|non.?payment|not.?paid|dunning", re.I)
_CONSENT = {"subscribed": True, "unsubscribed": False, "not_subscribed": False}


class RowReader:
    def __init__(
        self,
        columns: Columns,
        settings: Settings,
        cells: Cells | None = None,
        *,
        commas_delimit: bool = True,
        zero_is_guest: Callable[[], bool] = lambda: False,
    ) -> None:
        """Without `cells`, each row stands alone, so an ambiguous date or number cannot be settled by its column."""
        self.columns = columns
        self._settings = settings
        self._layout = columns.layout
        self._places = list(columns.places.items())
        self._zero_is_guest = zero_is_guest
        self._cells = cells
        dropped = (key.lower() for key, ours in settings.mapping.items() if not ours)
        self._nobody = {key.removeprefix("customer:") for key in dropped if key.startswith("customer:")}
        self.vocabulary = Translation(settings.mapping, self._layout.words if self._layout else {})
        self.dates = Dates(cells and partial(cells, *_TIMES), settings.dates)
        amounts = partial(cells, "amount", "unit_price", "quantity", "refund_amount") if cells else tuple
        self.numbers = Numbers(amounts, settings.decimal, commas_delimit=commas_delimit)
        self.amounts = Amounts(columns, settings, self.numbers)
        self._in_utc = {field for field in _TIMES if columns.unit(field) in ("utc", "gmt")}
        self._zone = settings.timezone
        self.type_of = lru_cache(4096)(self._read_type)
        self._bare_times = not (self._in_utc or "time_of_day" in columns or "time_zone" in columns)
        self._ids_are_emails = "email" in columns.key("customer_id")
        self.email_is_typed = bool(_TYPED_ADDRESS.search(columns.key("email")))
        self._only_basic = columns.places.keys() <= _BASIC and columns.kind == "sales" and not self._layout
        self._has_optional_fields = not columns.places.keys() <= {*_BASIC, *STATUS_FIELDS, "order_id"}
        self._details = [field for field in ("phone", "plan", "owner", *columns.segments) if field in columns]
        mapped = (key.lower().removeprefix("type:") for key in settings.mapping if key.lower().startswith("type:"))
        by_number = "type" not in columns and "order_id" in columns
        self.series = {word for word in mapped if by_number and word and credit_series(f"{word}1") == word}
        """The beginnings of document numbers that the mapping gives a type, in lower case."""
        self._has_flags = not columns.places.keys().isdisjoint(_FLAGS)
        self.has_undated_refunds = False
        self.has_status = any(field in columns for field in STATUS_FIELDS)
        self.left_out = Counter[str]()
        """Counts of what was left out, by kind, for the account of the file."""

    def row(self, cells: Sequence[Any]) -> Row:
        return {field: cells[place] for field, place in self._places}

    def messages(self, row: Row) -> list[Message]:
        """The row's own message comes first. Raises LeftOut if it makes none."""
        cell = row.get("type")
        if self.series and (series := credit_series(row["order_id"])).lower() in self.series:
            cell = series
        customer = self.customer(row)
        event_type = given_type = self.type_of(cell if type(cell) is str else as_text(cell))
        if self._has_flags:
            event_type = self._flagged_type(row, event_type)
        if not customer and not self._names_an_order(row, event_type):
            raise LeftOut("rows with no customer")
        message = Message(customer, self.time(row, "timestamp"), event_type, as_id(row.get("event_id")))
        self.amounts.fill(message, row, is_refund="refund_amount" in row and kind_of(event_type) == REFUND)
        if self._only_basic:
            return [message]
        if self._has_optional_fields:
            self._add_optional_fields(message, row)
        if event_type != given_type and event_type != "refund":
            # Such a row repeats the plan's price, though no money moved.
            message.amount = message.quantity = None
        if self.columns.kind == "subscriptions":
            messages = self._subscription(message, row)
        else:
            messages = self._sale(message, row) if kind_of(event_type) <= REFUND else [message]
        if self._layout:
            for each in messages:
                self._layout.amend(each)
        return messages

    def _read_type(self, cell: str) -> str:
        theirs = as_text(cell)
        if theirs and self.vocabulary.given("type", theirs) is None and not self.columns.ours:
            key = key_of(theirs)
            if not self.columns.is_log and is_among(key, _NO_SALE_IN_A_LEDGER):
                raise LeftOut("payouts, fees and other rows that are no sale")
            usual = _USUAL_TYPES | (_TYPES_OF_MEMBERS if self.columns.of_members else {})
            return next((ours for ours, words in usual.items() if is_among(key, words)), theirs)
        return self.vocabulary.type(theirs) or _TYPE_OF_ROWS.get(self.columns.kind, "")

    def _flagged_type(self, row: Row, event_type: str) -> str:
        """The row's type, once the columns that change its meaning are heeded."""
        if read_flag(row.get("current")) is False:
            raise LeftOut(REPLACED)
        if read_flag(row.get("valid")) is False or read_flag(row.get("invalid")):
            raise LeftOut("rows that are marked as not valid")
        if kind_of(event_type) != ORDER or self.columns.kind != "sales":
            return event_type
        if read_flag(row.get("is_cancel")):
            return "cancel"
        if read_flag(row.get("is_refund")):
            return "refund"
        return "signup" if is_trial(row.get("is_trial")) else event_type

    @staticmethod
    def _names_an_order(row: Row, event_type: str) -> bool:
        has_parent = as_id(row.get("parent_order_id")) not in ("", "0")
        return has_parent or (kind_of(event_type) == REFUND and bool(as_id(row.get("order_id"))))

    def may_be_a_sale(self, event_type: str | None) -> bool:
        """Whether a row of this type that has an amount may be a sale under a word that we do not know."""
        settled = event_type in (*self._settings.mapping.values(), "interaction")
        return kind_of(event_type) == INTERACTION and not settled and not NO_SALE.search(event_type or "")

    def customer(self, row: Row) -> str:
        """Empty if the row has neither an id nor a guest's e-mail address."""
        given = as_id(row.get("customer_id"))
        if (given == "0" and self._zero_means_guest()) or (self._nobody and given.lower() in self._nobody):
            given = ""
        customer = id_or_email(given, None) or id_or_email("", as_text(row.get("email")))
        if self._nobody and customer.lower() in self._nobody:
            return ""
        return customer.lower() if self._ids_are_emails or customer != given else customer

    def _zero_means_guest(self) -> bool:
        if self.columns.ours and not self._layout:
            return "email" in self.columns and "event_id" not in self.columns
        return "email" in self.columns or bool(self._layout) or self._zero_is_guest()

    def time(self, row: Row, field: str) -> int | str | None:
        """In milliseconds. A time that cannot be read stays text, and is refused only if its row turns out to count."""
        cell = row.get(field)
        if self._bare_times and isinstance(cell, datetime) and 2000 <= cell.year < 2100:
            return from_datetime(cell, self._zone)
        if (when := self._spelt_time(row, field)) is None:
            return None
        try:
            # A number that seems to lie in the future may be no epoch time at all, so a refusal quotes it as it is.
            is_number = field == "timestamp" and isinstance(when, str) and when.isdecimal()
            return read_time(when, self._zone, wall_clock() if is_number else _LAST_READABLE)
        except BadEvent:
            return when if isinstance(when, str) else when.isoformat()

    def times(self, columns: dict[str, list[Any]], field: str) -> Sequence[Any]:
        """The `time` of each of many rows, from the field's column and any columns of time of day and zone."""
        with suppress(TypeError, ValueError):
            if self._bare_times and all(map(_USUAL_TIME.fullmatch, columns[field])):
                return [from_datetime(moment, self._zone) for moment in map(datetime.fromisoformat, columns[field])]
        rows = list(zip(*columns.values(), strict=True))
        times = {cells: self.time(dict(zip(columns, cells, strict=True)), field) for cells in set(rows)}
        return [times[cells] for cells in rows]

    def time_as_text(self, row: Row, timestamp: Any) -> str:
        """The row's time in its own zone and precision. Stored event ids contain this text, so it cannot change."""
        if "milliseconds" in row and as_text(row["milliseconds"]):
            return format_iso(self.instant(timestamp))
        when = self._spelt_time(row, "timestamp")
        return when.isoformat() if isinstance(when, datetime) else str(when)

    def _spelt_time(self, row: Row, field: str) -> str | datetime | None:
        if self._bare_times and type(cell := row.get(field)) is str and _USUAL_TIME.fullmatch(cell):
            return cell
        if not (text := as_text(row.get(field))) or text.startswith(("0000-00-00", "0001-01-01", "9999-12-31")):
            return None
        if field == "timestamp" and "time_of_day" in row:
            text = self.dates.joined(text, as_text(row["time_of_day"]))
        elif field != "timestamp" and read_flag(text) is False:
            return None
        when = self.dates(text)
        if field in self._in_utc:
            return in_zone(when, UTC)
        return in_zone(when, zone_named(zone)) if "time_zone" in row and (zone := as_text(row["time_zone"])) else when

    def instant(self, when: Any, field: str = "timestamp") -> int:
        return read_time(when, self._zone, FOREVER, field)

    def _add_optional_fields(self, message: Message, row: Row) -> None:
        for field in ("campaign", "note", "until", "by", "action_id"):
            if field in row:
                setattr(message, field, as_text(row[field]) or None)
        for field in ("subscription_id", "previous_id"):
            if field in row:
                setattr(message, field, as_id(row[field]) or None)
        if extra := as_text(row.get("milliseconds")):
            if abs(milliseconds := int(read_number(extra, "milliseconds"))) >= SECOND:
                raise BadEvent("bad_number", f"milliseconds {extra!r:.60} is not a part of a second")
            message.timestamp = self.instant(message.timestamp) + milliseconds
        if "livemode" in row or "is_test" in row:
            live = as_text(row.get("livemode")).lower()
            message.livemode = MODES.get(live, live)
            message.is_test = as_text(row.get("is_test"))
        if "period" in row:
            message.period = self._period(row)
        if "restarts" in row:
            message.restarts = as_text(row["restarts"]) or None
        if "reason" in row and (reason := as_detail(row["reason"])):
            message.reason = INVOLUNTARY if _INVOLUNTARY.search(reason) else reason
        message.traits = _object(row, "traits")
        message.details = _object(row, "details")
        if message.details is not None and message.traits is None and message.type == "profile":
            message.type = "details"
        self.add_person(message, row)
        if "last_bought" in row and kind_of(message.type) == ORDER and (item := as_detail(row["last_bought"])):
            message.details = (message.details or {}) | {"last_bought": item}

    def add_person(self, message: Message, row: Row) -> None:
        """Gives the message the row's e-mail address, and what else it says of the customer as details."""
        if "email" in row:
            message.email = as_text(row["email"]) or None
        if message.details is None and ("name" in row or "last_name" in row or "first_name" in row):
            parts = (as_text(row.get(part)) for part in ("first_name", "last_name"))
            message.details = {"name": as_text(row.get("name")) or " ".join(parts).strip()}
        more = {field.removeprefix(SEGMENT): text for field in self._details if (text := as_detail(row.get(field)))}
        if "marketing_consent" in row or "opted_out" in row:
            given = as_detail(row.get("marketing_consent")).lower()
            consent = False if read_flag(row.get("opted_out")) else _CONSENT.get(given, read_flag(given))
            more |= {} if consent is None else {"marketing_consent": "yes" if consent else "no"}
        if more and message.type != "details":
            message.details = (message.details or {}) | more

    def _period(self, row: Row) -> str | None:
        parts = (as_id(row.get(field)) for field in ("period_count", "period"))
        period = " ".join(sorted(filter(None, parts), key=str.isdecimal, reverse=True))
        if period and not self.columns.ours and self.columns.kind != "subscriptions":
            try:
                read_period(period)
            except BadEvent:
                # In a table of sales, a column called `period` is as often the month of the accounts.
                return None
        return period or None

    def _sale(self, message: Message, row: Row) -> list[Message]:
        """The row's order or refund. An order is followed by its refund, if the same row dates one."""
        own_id = self._order_id(row)
        parent = as_id(row.get("parent_order_id"))
        refunds = is_refund(message)
        message.order_id = own_id or None
        message.updated_at = self.time(row, "updated_at") if "updated_at" in row else None
        if refunds and parent not in ("", "0"):
            message.event_id = message.event_id or own_id
            message.order_id = parent
        elif not (message.customer_id or refunds):
            raise LeftOut("rows with no customer")
        paid = True
        if self.has_status:
            self._add_status(message, row)
            paid = payment_status(message) == "paid"
        if not paid and (not message.timestamp or self.instant(message.timestamp) > wall_clock()):
            # An unpaid order may have no date, or be dated when its payment is due. Neither is an error.
            raise LeftOut(NOT_PAID)
        if refunds or not paid:
            return [message]
        if self.columns.of_invoices:
            message.timestamp = self.time(row, "paid_at") or message.timestamp
        amount = self.amounts.read(row, "refund_amount", message.currency) if "refund_amount" in row else None
        when = self.time(row, "refunded_at") if "refunded_at" in row else None
        if not when:
            message.refunded = amount or self._refunded_by_flag(message, row)
            self.has_undated_refunds |= bool(message.refunded)
        if not when or amount == 0:
            return [message]
        order_id = message.order_id or message.event_id
        refund = Message(message.customer_id, when, "refund", order_id=order_id, currency=message.currency)
        refund.event_id = order_id and f"{order_id} refunded {format_iso(self.instant(when, 'refunded_at'))}"
        refund.amount = amount or (None if order_id else message.amount)
        return [message, replace(refund, livemode=message.livemode, is_test=message.is_test)]

    def _refunded_by_flag(self, message: Message, row: Row) -> Any:
        """What was refunded of an order whose row has no `refund_amount`. Only our own `refunded` is never a flag."""
        cell = row.get("refunded")
        if cell is not None and (flag := read_flag(cell)) is not False:
            if flag and not (self.columns.ours and isinstance(self.numbers(str(cell)), float)):
                return message.amount
            if isinstance(amount := self.numbers(cell), float):
                return amount
        by_status = "status" in row and _says_refunded(str(row["status"]))
        return message.amount if by_status and not self._has_unlinked_refunds else None

    @cached_property
    def _has_unlinked_refunds(self) -> bool:
        """Whether refunds have rows of their own. These may not name their order, so its status must not count too."""
        if not self._cells or self._layout or "type" not in self.columns:
            return False
        for cell in set(map(as_detail, self._cells("type"))):
            with suppress(LeftOut):
                if kind_of(self.type_of(cell)) == REFUND:
                    return True
        return False

    def _order_id(self, row: Row) -> str:
        try:
            return as_id(row.get("order_id"))
        except BadEvent:
            # A spreadsheet has rounded the order id, which does no harm if the row has an event id.
            if as_id(row.get("event_id")):
                return ""
            raise

    def _add_status(self, message: Message, row: Row) -> None:
        message.status = self.vocabulary.status(as_text(row.get("status"))) or None
        if "paid" in row or "captured" in row:
            paid, captured = (as_text(row.get(field)) for field in ("paid", "captured"))
            flags = read_flag(paid), read_flag(captured), False if meaning_of(paid) == "unpaid" else None
            message.paid = False if False in flags else flags[0]
            if not paid and is_among(self.columns.key("paid"), NAMES["paid_at"][0]):
                message.paid = False
        if "cancelled_at" in row or "deleted_at" in row:
            message.cancelled_at = self.time(row, "cancelled_at") or self.time(row, "deleted_at")
        if "failed_at" in row and self.time(row, "failed_at") and not (message.paid or self.time(row, "paid_at")):
            message.status = "failed"
        of_order = self.vocabulary.status(as_text(row.get("order_status")))
        if meaning_of(of_order) == "cancelled" or read_flag(row.get("cancelled")):
            was_paid = bool(message.status or message.paid) and payment_status(message) == "paid"
            message.paid = was_paid or None
            message.status = "cancelled"
        was_cancelled = message.cancelled_at or meaning_of(message.status or "") == "cancelled"
        if was_cancelled and message.paid is None and self._has_payment_date(row):
            message.paid = True
        if message.status is None:
            return
        status = payment_status(message)
        if status == "cancelled":
            message.cancelled_at = message.cancelled_at or self.time(row, "updated_at")
        elif self._layout:
            keep_vendors_event_id(message)

    def _has_payment_date(self, row: Row) -> bool:
        dated_by_payment = self.columns.key("timestamp") in NAMES["paid_at"][0].split()
        return bool(self.time(row, "timestamp" if dated_by_payment else "paid_at"))

    def _subscription(self, signup: Message, row: Row) -> list[Message]:
        status = re.sub(r"^wc-|[\W_]", "", self.vocabulary.status(as_text(row.get("status"))).lower())
        now = wall_clock()
        if status in _NEVER_BEGAN or (not signup.timestamp and status in _ENDED):
            raise LeftOut("subscriptions that have not begun")
        if (start := self.instant(signup.timestamp)) > now:
            raise LeftOut("subscriptions that have not begun")
        name = signup.subscription_id or f"{format_iso(start)} {signup.amount or 0}"
        signup.type = "signup"
        signup.event_id = f"{name}-signup"
        signup.subscription_id = name
        signup.updated_at = self.time(row, "updated_at")
        signup.period = {"mrr": "1mo", "arr": "1y"}.get(self.columns.key("amount"), signup.period)
        bare = replace(signup, amount=None, quantity=None, details=None)
        messages = [signup]
        for change in ("paused", "resumed"):
            if (when := self.time(row, f"{change}_at")) and (at := self.instant(when, f"{change}_at")) <= now:
                messages.append(replace(bare, type=change, timestamp=at, event_id=f"{name} {change} {format_iso(at)}"))
        when = self.time(row, "cancelled_at")
        if not when and status not in ("active", "trialing"):
            when = self.time(row, "ended_at")
        if (not when or self.instant(when, "cancelled_at") > now) and status in _ENDED:
            when = self.time(row, "updated_at") or when
        if not when and status in _ENDED:
            raise BadEvent("bad_timestamp", "a subscription has ended on no date. Give --column 'cancelled_at=NAME'")
        if not when:
            return messages
        if (at := self.instant(when, "cancelled_at")) > now:
            self.left_out["cancellations dated in the future"] += 1
            return messages
        return [*messages, replace(bare, type="cancel", timestamp=when, event_id=cancellation_id(name, at))]


def is_trial(cell: Any) -> bool:
    return bool(read_flag(cell)) or str(cell).strip().lower() == "trial"


@lru_cache(256)
def credit_series(number: Any) -> str:
    """The letters before a document's number, if they may mark a credit note. Only the user can say that they do.

    >>> [credit_series(number) for number in ("CN-0007", "INV-0007", "Crate 7", 7)]
    ['CN', '', '', '']
    """
    return found[0] if (found := _CREDIT_NUMBER.match(str(number).strip())) else ""


def _says_refunded(status: str) -> bool:
    return key_of(status).removeprefix("wc") in ("refunded", "fullyrefunded")


def as_detail(cell: Any) -> str:
    """A detail is not worth refusing a file for, so a spreadsheet's error counts as a blank."""
    try:
        return as_text(cell)
    except BadEvent:
        return ""


def _object(row: Row, field: str) -> dict[str, Any] | None:
    if not (cell := row.get(field)) or not as_text(cell):
        return None
    try:
        return msgspec.json.decode(cell, type=dict) if isinstance(cell, str) else dict(cell)
    except msgspec.DecodeError:
        if field == "details":
            # Many exports have a column called `details` that holds plain words.
            return None
        raise BadEvent("bad_field", f"{field} is not a JSON object") from None

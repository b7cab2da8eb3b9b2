"""Reads the ordinary rows of a large table by the column, with no rules of its own.

Most rows differ from some earlier row only in who, when, which id and how much. So the rest of a row (its type, status,
flags and currency) goes through the row reader and the normaliser once, with made-up values in place of those four. If
the result is one event that still has the made-up values, then it is the pattern for every row with the same rest. If
only the amount has changed, as it does in another currency, each amount gets a pattern of its own. An order that was
not paid has a pattern too, by which such rows are counted and left out. Any other row is handed back, to be read alone.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from operator import itemgetter
from typing import Any

import msgspec

from churn_core.errors import LeftOut
from churn_core.events.message import EARLIEST, MAX_TEXT_CHARS, Message
from churn_core.events.normaliser import Event, Normaliser, kind_of
from churn_core.events.rows import INTERACTION, ORDER
from churn_io.clock import wall_clock
from churn_io.sources.tables.cells import as_ids
from churn_io.sources.tables.rows import NOT_PAID, Row, RowReader, as_detail, credit_series

MOST_PATTERNS = 2**17

_ABOUT_THEM = ("name", "first_name", "last_name", "phone", "marketing_consent", "opted_out", "plan", "owner")
_WHO = ("customer_id", "email", *_ABOUT_THEM)
_WHEN = ("timestamp", "time_of_day", "time_zone")
_IDS = ("event_id", "order_id")
_ONLY_FOR_OTHER_ROWS = ("line_id", "updated_at", "version", "paid_at", "last_bought")
"""These make no difference to a pattern. They matter to an order with several rows, a cancelled one, or a detail."""
_MADE_UP_AMOUNT = 1234.56
_MADE_UP = {
    "customer_id": "customer",
    "email": "a@example.com",
    "timestamp": str(EARLIEST),
    "amount": str(_MADE_UP_AMOUNT),
}
_USUAL_AMOUNT = re.compile(r"\d{1,12}(\.\d\d?)?", re.ASCII)
UNPAID = -2
"""The kind of the event that stands for an order which was not paid. Such an event must not be kept."""


class _Person(msgspec.Struct, gc=False):
    """What some rows say about their customer, and the times of the first and the last of those rows."""

    customer_id: str
    message: Message
    first_at: int = 2**62
    last_at: int = 0


class AlikeRows:
    def __init__(
        self,
        reader: RowReader,
        normaliser: Normaliser,
        read_alone: Callable[[Row], list[Message]],
        needs_own_id: Callable[[Row, int], bool],
    ) -> None:
        """`read_alone` gives the messages of a row that is its order's only one.

        `needs_own_id` says of an order with no id, by its time, whether it must be handed back to be given one.
        """
        self._reader = reader
        self._normaliser = normaliser
        self._read_alone = read_alone
        self._needs_own_id = needs_own_id
        self._places = reader.columns.places
        self._who = [field for field in (*_WHO, *reader.columns.segments) if field in self._places]
        self._when = [field for field in _WHEN if field in self._places]
        not_of_the_rest = [*self._who, *_WHEN, *_IDS, *_ONLY_FOR_OTHER_ROWS, "amount"]
        if "failed_at" in self._places:
            # A date of payment shows that a later attempt succeeded.
            not_of_the_rest.remove("paid_at")
        self._rest = [field for field in self._places if field not in not_of_the_rest]
        self._last_bought: dict[str, tuple[int, str]] = {}
        self._people = _Memo(self._person)
        self._patterns = _Memo(self._pattern)
        self._currency = normaliser.currencies.own

    def read(self, rows: list[Sequence[Any]], repeated_ids: set[int]) -> list[Event | None]:
        """Each row's event, or None for a row that is handed back, as is any whose id's hash is in `repeated_ids`."""
        if len(self._patterns) > MOST_PATTERNS or self._currency != self._normaliser.currencies.own:
            self._patterns.clear()
            self._currency = self._normaliser.currencies.own
        try:
            return self._read(rows, repeated_ids)
        except (ValueError, TypeError, ArithmeticError, RecursionError):
            # Some cell cannot be read. One row at a time, the error is reported with its line, if that row counts.
            return [None] * len(rows)

    def _read(self, rows: list[Sequence[Any]], repeated_ids: set[int]) -> list[Event | None]:
        def column(field: str) -> list[Any]:
            return list(map(itemgetter(self._places[field]), rows)) if field in self._places else [""] * len(rows)

        event_ids, order_ids = (as_ids(column(field)) for field in _IDS)
        if max(map(len, event_ids + order_ids)) > MAX_TEXT_CHARS:
            return [None] * len(rows)
        when = {field: column(field) for field in self._when}
        versions: Sequence[Any] = [None] * len(rows)
        if "updated_at" in self._places:
            versions = self._reader.times(when | {"updated_at": column("updated_at")}, "updated_at")
        who = itemgetter(*(self._places[field] for field in self._who))
        people = list(map(self._people.__getitem__, map(who, rows)))
        cells = column("amount")
        amounts = self._usual_amounts(cells)
        stand_ins = [_MADE_UP["amount"] if amount else cell for amount, cell in zip(amounts, cells, strict=True)]
        keys = zip(stand_ins, map(bool, event_ids), map(bool, order_ids), *map(column, self._rest), strict=True)
        if series := self._reader.series:
            # A credit note differs from the rows around it in its number alone, so no pattern can stand for it.
            repeated_ids = repeated_ids | {hash(each) for each in order_ids if credit_series(each).lower() in series}
        any_repeated = not repeated_ids.isdisjoint(map(hash, event_ids + order_ids))
        has_details = len(self._who) > 1
        now = wall_clock()
        events: list[Event | None] = []
        for person, at, event_id, order_id, version, amount, key in zip(
            people, self._reader.times(when, "timestamp"), event_ids, order_ids, versions, amounts, keys, strict=True
        ):
            repeated = any_repeated and (hash(event_id) in repeated_ids or hash(order_id) in repeated_ids)
            pattern = person and type(at) is int and EARLIEST <= at <= now and not repeated and self._patterns[key]
            if pattern and amount and (pattern.amount != _MADE_UP_AMOUNT or pattern.refunded):
                pattern, amount = self._patterns[cells[len(events)], *key[1:]], 0.0
            if not pattern or (
                not pattern.event_id and self._needs_own_id({f: when[f][len(events)] for f in when}, at)
            ):
                events.append(None)
                continue
            events.append(event := pattern.__copy__())
            event.customer_id = person.customer_id
            event.time = at
            event.event_id = order_id if pattern.event_id == "order_id" else event_id
            event.order_id = pattern.order_id and order_id
            event.amount = amount or pattern.amount
            if type(version) is int and version <= now and event.kind == ORDER and event.amount:
                event.version = version
            if has_details and event.kind != UNPAID:
                if at < person.first_at:
                    person.first_at = at
                if at > person.last_at:
                    person.last_at = at
        if "last_bought" in self._places:
            self._note_items(events, column("last_bought"))
        return events

    def _usual_amounts(self, cells: list[Any]) -> list[float]:
        """The amounts that the made-up one can stand for. Any other, such as `-5` or `$5`, is given as zero."""
        if "amount" in self._reader.amounts.in_minor_units:
            return [0.0] * len(cells)
        return [float(cell) if type(cell) is str and _USUAL_AMOUNT.fullmatch(cell) else 0.0 for cell in cells]

    def _note_items(self, events: list[Event | None], cells: list[Any]) -> None:
        for event, cell in zip(events, cells, strict=True):
            if event and event.kind == ORDER and (item := as_detail(cell)):
                known = self._last_bought.get(event.customer_id, (0, ""))
                self._last_bought[event.customer_id] = max(known, (event.time, item))

    def people(self) -> Iterator[tuple[Message, int]]:
        """What the rows that were read here say about their customers, with the first and last time of each. Call it
        last."""
        for person in self._people.values():
            if person and person.last_at and (person.message.email or person.message.details):
                yield person.message, person.first_at
                yield person.message, person.last_at
        for customer, (at, item) in self._last_bought.items():
            yield Message(customer, details={"last_bought": item}), at
        # The memos refer back to this object, so they would otherwise stay in memory until the cycle collector runs.
        self._people.clear()
        self._patterns.clear()

    def _person(self, cells: Any) -> _Person | None:
        row = dict(zip(self._who, cells if len(self._who) > 1 else [cells], strict=True))
        if not row["customer_id"] or row["customer_id"] == self._reader.columns.name("customer_id"):
            # This may be a row of totals, or the header again.
            return None
        customer = self._reader.customer(row)
        if not 0 < len(customer) <= MAX_TEXT_CHARS:
            return None
        self._reader.add_person(message := Message(customer), row)
        return _Person(customer, message)

    def _pattern(self, key: tuple[Any, ...]) -> Event | None:
        """A made-up id is its field's name."""
        amount, has_event_id, has_order_id, *cells = key
        ids = {field: field for field in compress(_IDS, (has_event_id, has_order_id))}
        row = dict(zip(self._rest, cells, strict=True)) | ids | _MADE_UP | {"amount": amount}
        # The made-up row must not be counted in the account of the file.
        left_out = self._reader.left_out
        self._reader.left_out = notices = Counter[str]()
        try:
            message, *more = self._read_alone(row)
        except LeftOut:
            return None
        finally:
            self._reader.left_out = left_out
        # Until the first order has settled the shop's currency, the price of an interaction cannot be converted.
        unsettled = message.currency and not self._currency and kind_of(message.type) != ORDER
        if more or notices or message.details or unsettled:
            return None
        try:
            event, *more_events = self._normaliser.read(message)
        except LeftOut as why:
            return Event("", EARLIEST, UNPAID, "", "unpaid", _MADE_UP_AMOUNT) if str(why) == NOT_PAID else None
        simple = event.kind in (ORDER, INTERACTION) and not (more_events or event.notes or event.period)
        kept_ids = event.event_id in (ids.get("event_id", ""), *ids) and event.order_id in ("", "order_id")
        kept_person = event.customer_id == "customer" and (message.email or "email" not in self._places)
        return event if simple and kept_ids and kept_person and event.time == EARLIEST else None


class _Memo(dict[Any, Any]):
    """A dict that works out the values that it lacks."""

    def __init__(self, work_out: Callable[[Any], Any]) -> None:
        self._work_out = work_out

    def __missing__(self, key: Any) -> Any:
        value = self[key] = self._work_out(key)
        return value

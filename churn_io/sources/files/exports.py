"""From the rows of a sheet to messages, with what only the whole sheet can tell: line items, guests and repeats."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from churn_core.errors import BadEvent, LeftOut, UserError
from churn_core.events.message import Message, as_bad_event, read_number
from churn_core.events.normaliser import is_refund, kind_of, payment_status
from churn_core.events.rows import ORDER, REFUND
from churn_io.settings import Settings
from churn_io.sources.files.sheets import BrokenRow, Sheet
from churn_io.sources.tables.cells import as_id, as_text
from churn_io.sources.tables.columns import ORDER_TOTALS, find_columns
from churn_io.sources.tables.rows import STATUS_FIELDS, Row, RowReader
from churn_io.sources.vendors import vendors

MOST_LABELS = 5
"""A column with this few values, each on many rows, holds labels rather than customers."""
TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt)\b", re.I)
_DECIMALS = 6
"""An order's amount is rounded to this many, so that a sum of lines has no floating-point tail."""
_DAY_ALONE = re.compile(r"\d{4}-?\d\d-?\d\d([T ]00:00(:00(\.0+)?)?(Z|[+-][\d:]+)?)?")
_OF_THE_ORDER = (
    *("customer_id", "email", "timestamp", "time_of_day", "time_zone", "order_id", "type", "currency"),
    *("livemode", "is_test", *STATUS_FIELDS),
)


Entry = tuple[int, Message, Any, bool]
"""A line's number; its message; when the row was last updated, if it says; and whether the sheet is known to show this
order nowhere else."""


@dataclass(slots=True)
class _Order:
    number: int
    message: Message
    updated_at: Any
    time_text: str
    amounts: list[float] = field(default_factory=list)
    quantities: dict[Any, list[float]] = field(default_factory=dict)
    """By the line's id or the hash of its row, so that a row given twice can be told from a second item."""


class Export:
    def __init__(self, sheet: Sheet, settings: Settings) -> None:
        self._sheet, self._settings = sheet, settings
        self.columns = columns = find_columns(sheet.header, settings)
        self.reader = RowReader(
            columns,
            settings,
            self._cells,
            commas_delimit=sheet.commas_delimit,
            zero_is_guest=cache(self._zero_has_most_orders),
        )
        self.left_out, self._remarks = self.reader.left_out, list[str]()
        line_items = columns.layout.line_items if columns.layout else "event_id" not in columns
        self._grouped_by = next((f for f in ("event_id", "order_id") if line_items and f in columns), None)
        self._customer_header = columns.name("customer_id")
        self._same_day = Counter[int]()
        self.has_status = any(name in columns for name in STATUS_FIELDS)
        changing = (*STATUS_FIELDS, "updated_at", "timestamp", "time_of_day") if self.has_status else ()
        self._changing = {columns.places[name] for name in changing if name in columns}
        self._other_states: dict[tuple[int, Any], int] = {}
        """By order and line, where a line's status is not that of its order's first."""
        self._time_header = columns.name("timestamp")

    def entries(self) -> Iterator[Entry]:
        """An order with several lines is held back until the end. Any other row is handed on as it is read."""
        orders: dict[tuple[Any, ...], _Order] = {}
        repeated_ids = self._repeated_ids() if self._grouped_by else set()
        first_customers = set[Any]()
        has_amounts: dict[str | None, bool] = {}
        count = 0
        for number, row, cells in self._rows():
            try:
                messages = self.reader.messages(row)
                message = messages[0]
                updated_at = self.reader.time(row, "updated_at") if "updated_at" in row else None
                count += 1
                if len(first_customers) <= MOST_LABELS and message.customer_id:
                    first_customers.add(message.customer_id)
                if not has_amounts.get(message.type):
                    has_amounts[message.type] = bool(message.amount)
                if kind_of(message.type) > REFUND:
                    yield number, message, updated_at, False
                elif not (name := self._grouped_by and (message.event_id or message.order_id)):
                    if not message.event_id:
                        self._give_id(message, row)
                    yield number, message, updated_at, False
                elif name in repeated_ids:
                    self._add_line(
                        orders, _Order(number, message, updated_at, self.reader.time_as_text(row, message)), row, cells
                    )
                else:
                    message.amount = round(read_number(message.amount, "amount"), _DECIMALS)
                    if _is_unnamed_refund(message):
                        message.event_id = _refund_id(message, self.reader.time_as_text(row, message))
                    yield number, message, updated_at, True
                for other in messages[1:]:
                    yield number, other, None, False
            except LeftOut as why:
                self.left_out[str(why)] += 1
            except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
                about_status = getattr(error, "reason", "") == "unknown_status"
                hint = ". If the column is not about payment, give --column status=" * about_status
                raise BrokenRow(number, f"{as_bad_event(error)}{hint}") from None
        self._refuse_labels(first_customers, count)
        self._refuse_unknown_types(has_amounts)
        self._refuse_unknown_unit(first_customers)
        yield from self._gathered(orders)

    def account(self) -> str:
        """How the sheet was read."""
        reader, kind = self.reader, self.columns.kind
        minor = not reader.amounts.in_minor_units.isdisjoint(self.columns.places)
        remarks = [reader.dates.remark, reader.numbers.remark, "amounts are in minor units" * minor, *self._remarks]
        sort = f"rows are {kind}" * (kind != "events")
        return "; ".join(filter(None, [self._sheet.kind, sort, str(self.columns), *remarks]))

    def _cells(self, *fields: str) -> Iterator[Any]:
        indexes = [self.columns.places[name] for name in fields if name in self.columns]
        return (cells[index] for _, cells in self._sheet.rows() for index in indexes if index < len(cells))

    def _repeated_ids(self) -> set[str]:
        """The ids that the sheet has more than once. Finding them first is cheaper than holding every order."""
        seen = set[str]()
        repeated = set[str]()
        for cell in self._cells("event_id", "order_id", "parent_order_id"):
            try:
                name = as_id(cell)
            except BadEvent:
                # Reading the row will report it, with its line.
                continue
            (repeated if name in seen else seen).add(name)
        return repeated

    def _rows(self) -> Iterator[tuple[int, Row, Sequence[Any]]]:
        previous: Row = {}
        key, shared = self._grouped_by, [name for name in _OF_THE_ORDER if name in self.columns]
        for number, cells in self._sheet.rows():
            row = self.reader.row(cells := self._sheet.under_header(number, cells))
            if key and row[key] and row[key] == previous.get(key):
                # An order's later lines often leave blank what its first line said.
                again = row["timestamp"] in (None, "", previous["timestamp"])
                blank = (name for name in shared if row[name] in (None, ""))
                row |= {name: previous[name] for name in blank if again or name in ("customer_id", "email")}
            previous = row
            if self._is_data(row, cells):
                yield number, row, cells

    def _is_data(self, row: Row, cells: Sequence[Any]) -> bool:
        if row["timestamp"] and (customer := row.get("customer_id", True)):
            if customer != self._customer_header and row["timestamp"] != self._time_header:
                return True
            # Another export begins here, and it may overlap the last.
            self._same_day.clear()
            return False
        filled = [str(cell) for cell in cells if str(cell if cell is not None else "").strip()]
        if filled and TOTAL.match(filled[0]):
            self.left_out["rows of totals"] += 1
            return False
        return bool(filled)

    def _zero_has_most_orders(self) -> bool:
        """Some shops file every guest under 0. Others simply count their customers from it."""
        counts = Counter(map(as_id, self._cells("customer_id")))
        counts.pop("", None)
        return counts.pop("0") >= max(5, 2 * max(counts.values(), default=0))

    def _give_id(self, message: Message, row: Row) -> None:
        """Give an id to an order or a refund that would otherwise pass for another."""
        if message.order_id:
            if kind_of(message.type) == REFUND and "event_id" not in self.columns:
                message.event_id = _refund_id(message, self.reader.time_as_text(row, message))
        elif kind_of(message.type) == ORDER and _DAY_ALONE.fullmatch(when := self.reader.time_as_text(row, message)):
            day = when.replace("-", "")[:8]
            content = f"{day} {message.amount or 0} x{message.quantity or 0}"
            state = message.subscription_id, message.status, message.paid, message.is_test, message.livemode
            self._same_day[key := hash((str(message.customer_id).lower(), content, state))] += 1
            # The first is known by its content, as it is on a topic.
            if (nth := self._same_day[key]) > 1:
                message.event_id = f"{content} #{nth}"

    def _add_line(self, orders: dict[tuple[Any, ...], _Order], first: _Order, row: Row, cells: Sequence[Any]) -> None:
        """`first` is the order that this line begins, if no earlier line has begun it."""
        message = first.message
        updated_at = first.updated_at
        name = message.event_id or message.order_id
        key = message.customer_id, name, message.type, first.time_text[:10], message.currency, payment_status(message)
        order = orders.setdefault(key, first)
        line_id, state = as_id(row.get("line_id")), 0
        if self._changing:
            state = hash((message.status, updated_at))
            cells = [cell for place, cell in enumerate(cells) if place not in self._changing]
            order.message.cancelled_at = order.message.cancelled_at or message.cancelled_at
        line = line_id or hash(repr(cells))
        first_state = hash((order.message.status, order.updated_at)) if self._changing else 0
        if line not in order.quantities and state != first_state:
            self._other_states[order.number, line] = state
        # A line that is shown again as its order moves on counts once.
        if line in order.quantities and (line_id or state != self._other_states.get((order.number, line), first_state)):
            self.left_out["repeated lines"] += 1
            return
        order.amounts += [] if message.amount is None else [read_number(message.amount, "amount")]
        order.quantities.setdefault(line, []).append(read_number(message.quantity, "quantity"))

    def _gathered(self, by_key: dict[tuple[Any, ...], _Order]) -> Iterator[Entry]:
        orders = by_key.values()
        # Either each line has its own amount, or every order's lines repeat its total.
        amount = self.columns.key("amount")
        of_lines = amount.startswith("line") or ("line_id" in self.columns and amount not in ORDER_TOTALS.split())
        several = [order for order in orders if len(order.quantities) > 1]
        summed = (
            "unit_price" in self.columns
            or any(len(set(order.amounts)) > 1 for order in orders)
            # A few orders may have equal lines by chance.
            or (of_lines and (amount.startswith("line") or len(several) <= MOST_LABELS))
        )
        if several:
            self._remarks.append(
                f"line items are grouped by order, {'with amounts added' if summed else 'with one total'}"
            )
        counted = []
        for key, order in by_key.items():
            paid = by_key.get((*key[:-1], "paid"), order)
            same_time = paid.message.timestamp == order.message.timestamp
            if summed and same_time and paid.quantities.keys().isdisjoint(order.quantities):
                self.left_out["unpaid lines of paid orders"] += len(order.quantities)
            else:
                counted.append(order)
        # Each order's lines are let go as it is handed on.
        by_key.clear()
        counted.reverse()
        while counted:
            order = counted.pop()
            message = order.message
            message.amount = round(sum(order.amounts if summed else order.amounts[:1]), _DECIMALS)
            message.quantity = sum(sum(copies if summed else copies[:1]) for copies in order.quantities.values())
            if _is_unnamed_refund(message):
                message.event_id = _refund_id(message, order.time_text)
            yield order.number, message, order.updated_at, False

    def _refuse_labels(self, labels: set[str], rows: int) -> None:
        ours = self._customer_header == "customer_id"
        few = ours < len(labels) <= MOST_LABELS and rows >= (250 if ours else 15) * len(labels)
        if few and "customer_id" not in self.columns.named and not self.columns.layout:
            raise UserError(
                f"column {self._customer_header!r} is not a customer id: {rows:,} rows have only "
                f"{', '.join(map(repr, sorted(labels))):.200} in it. "
                "Name the right one with --column 'customer_id=NAME'"
            )

    def _refuse_unknown_types(self, types: dict[str | None, bool]) -> None:
        """`types` says of each whether it came with an amount."""
        unknown = [name for name, priced in types.items() if name and priced and self.reader.is_doubtful(name)]
        if unknown and not (self.columns.is_log and any(kind_of(name) == ORDER for name in types)):
            raise UserError(str(self.reader.doubt(unknown)))
        if unknown:
            self._remarks.append(f"{', '.join(map(repr, unknown[:20])):.300} have amounts, and are interactions")

    def _refuse_unknown_unit(self, customers: set[str]) -> None:
        prefixes = tuple(filter(None, (vendor.customer_prefix for vendor in vendors().values())))
        settled = self.columns.layout or self.columns.ours or self._settings.amount_unit
        if settled or self.reader.amounts.in_minor_units or not any(each.startswith(prefixes) for each in customers):
            return
        try:
            amounts = set(filter(None, map(as_text, self._cells("amount")))) - {self.columns.name("amount")}
        except BadEvent:
            return
        if amounts and all(amount.lstrip("-").isdecimal() for amount in amounts):
            raise UserError(
                f"column {self.columns.name('amount')!r} has only whole numbers, and this vendor often counts in "
                "cents. Give --amount-unit minor or --amount-unit major"
            )


def _is_unnamed_refund(message: Message) -> bool:
    return not message.event_id and is_refund(message)


def _refund_id(refund: Message, time_text: str) -> str:
    return f"{refund.order_id} refunded {time_text}"

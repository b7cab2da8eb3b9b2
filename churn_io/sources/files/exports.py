"""From the rows of a sheet to events: guests left out, and line items gathered into orders."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from churn_core.errors import BadEvent, UserError
from churn_core.events.message import Message, as_bad_event, read_number
from churn_io.settings import Settings
from churn_io.sources.files.columns import find_columns, key_of, overrides_from
from churn_io.sources.files.sheets import BrokenRow, Sheet
from churn_io.sources.files.spellings import NOTHING, Dates, Numbers

GUESTS = NOTHING | {"nan", "guest", "anonymous", "unknown"}
CALLED_OFF = {"cancelled", "canceled", "voided", "failed"}
MOST_LABELS = 5
"""A column with this few values, each on many rows, holds labels rather than customers."""
_WHOLE_NUMBER = re.compile(r"(\d+)\.0+|\d(\.\d+)?E\+\d\d")
TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum|summe|gesamt)\b", re.I)


@dataclass
class _Order:
    number: int
    message: Message
    called_off: bool
    amounts: list[float] = field(default_factory=list)
    quantities: dict[int, list[float]] = field(default_factory=dict)
    """By the hash of the row, so that a row given twice can be told from a second item."""


class Export:
    def __init__(self, sheet: Sheet, settings: Settings) -> None:
        self._sheet, self._overrides = sheet, overrides_from(settings.column)
        self._columns = find_columns(sheet.header, self._overrides)
        self._customer_header = sheet.header[self._columns["customer_id"]]
        self._lower_case = "email" in key_of(self._customer_header)
        self._date = Dates(lambda: self._cells("timestamp"), settings.dates)
        self._number = Numbers(
            lambda: self._cells("amount", "unit_price", "quantity"),
            settings.decimal,
            commas_delimit=sheet.commas_delimit,
        )
        self._left_out, self._remarks = Counter[str](), list[str]()

    def messages(self) -> Iterator[tuple[int, Message]]:
        return self._orders() if "order_id" in self._columns else ((n, message) for n, message, _ in self._rows())

    def account(self) -> str:
        """How the sheet was read."""
        columns = ", ".join(f"{name} = {self._sheet.header[index]}" for name, index in self._columns.items())
        left_out = [f"left out {count:,} {what}" for what, count in self._left_out.items()]
        return "; ".join(
            filter(None, [self._sheet.kind, columns, self._date.remark, self._number.remark, *self._remarks, *left_out])
        )

    def _cells(self, *fields: str) -> Iterator[Any]:
        indexes = [self._columns[name] for name in fields if name in self._columns]
        return (cells[index] for _, cells in self._sheet.rows() for index in indexes if index < len(cells))

    def _rows(self) -> Iterator[tuple[int, Message, dict[str, Any]]]:
        columns = self._columns.items()
        previous: dict[str, Any] = {}
        labels, count = set[str](), 0
        for number, cells in self._sheet.rows():
            cells = self._sheet.under_header(number, cells)
            row = {name: cells[index] for name, index in columns}
            if row.get("order_id") and row["order_id"] == previous.get("order_id"):
                # An order's later lines often leave blank what its first line said.
                row |= {name: previous[name] for name in ("customer_id", "timestamp") if not row[name]}
            previous = row
            if not self._is_data(row, cells):
                continue
            try:
                if customer := self._customer(row["customer_id"]):
                    count += 1
                    if len(labels) <= MOST_LABELS:
                        labels.add(customer)
                    yield number, self._message(customer, row), row | {"cells": cells} if "order_id" in row else row
                else:
                    self._left_out["rows with no customer"] += 1
            except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
                raise BrokenRow(number, str(as_bad_event(error))) from None
        self._refuse_labels(labels, count)

    def _is_data(self, row: dict[str, Any], cells: Sequence[Any]) -> bool:
        if row["timestamp"] and row["customer_id"]:
            return bool(row["customer_id"] != self._customer_header)
        filled = [str(cell) for cell in cells if str(cell if cell is not None else "").strip()]
        if filled and TOTAL.match(filled[0]):
            self._left_out["rows of totals"] += 1
            return False
        return bool(filled)

    def _customer(self, cell: Any) -> str:
        text = _as_id(cell)
        if (lower := text.lower()) in GUESTS or (text == "0" and self._zero_means_guest):
            return ""
        return lower if self._lower_case else text

    @cached_property
    def _zero_means_guest(self) -> bool:
        """Some shops file every guest under 0. Others simply count their customers from it."""
        counts = Counter(map(_as_id, self._cells("customer_id")))
        zeros = counts.pop("0")
        return self._customer_header != "customer_id" and zeros >= max(5, 2 * max(counts.values(), default=0))

    def _message(self, customer: str, row: dict[str, Any]) -> Message:
        when = row["timestamp"]
        if (time_of_day := row.get("time_of_day")) and ":" in str(time_of_day):
            when = f"{str(when).removesuffix(' 00:00:00')} {time_of_day}"
        amount, quantity, traits = self._number(row.get("amount")), self._number(row.get("quantity")), row.get("traits")
        if "unit_price" in row and (amount := self._number(row["unit_price"])) is not None:
            amount = read_number(amount, "unit price") * (1 if quantity is None else read_number(quantity, "quantity"))
        try:
            traits = msgspec.json.decode(traits, type=dict) if traits and isinstance(traits, str) else traits
        except msgspec.DecodeError:
            raise BadEvent("bad_field", "traits is not a JSON object") from None
        kind, event_id = str(row.get("type") or ""), _as_id(row.get("event_id"))
        return Message(customer, self._date(when), kind, event_id, amount, quantity, dict(traits) if traits else None)

    def _refuse_labels(self, labels: set[str], rows: int) -> None:
        ours = self._customer_header == "customer_id"
        few = ours < len(labels) <= MOST_LABELS and rows >= (250 if ours else 15) * len(labels)
        if few and "customer_id" not in self._overrides:
            raise UserError(
                f"column {self._customer_header!r} is not a customer id: {rows:,} rows have only "
                f"{', '.join(map(repr, sorted(labels))):.200} in it. "
                "Name the right one with --column 'customer_id=NAME'"
            )

    def _orders(self) -> Iterator[tuple[int, Message]]:
        orders: dict[tuple[Any, ...], _Order] = {}
        for number, message, row in self._rows():
            order_id = _as_id(row["order_id"])
            if not order_id or (message.type or "order").lower() not in ("order", "refund"):
                yield number, message
                continue
            message.event_id = order_id
            called_off = str(row.get("status")).strip().lower() in CALLED_OFF or bool(row.get("cancelled_at"))
            key = message.customer_id, order_id, message.type, str(message.timestamp)[:10]
            order = orders.setdefault(key, _Order(number, message, called_off))
            try:
                order.amounts += [] if message.amount is None else [read_number(message.amount, "amount")]
                order.quantities.setdefault(hash(repr(row["cells"])), []).append(
                    read_number(message.quantity, "quantity")
                )
            except BadEvent as error:
                raise BrokenRow(number, str(error)) from None

        # Either each line has its own amount, or every order's lines repeat its total.
        summed = "unit_price" in self._columns or any(len(set(order.amounts)) > 1 for order in orders.values())
        if any(len(order.quantities) > 1 for order in orders.values()):
            self._remarks.append(
                f"line items are grouped by order, {'with amounts added' if summed else 'with one total'}"
            )
        for order in orders.values():
            if order.called_off:
                self._left_out["cancelled orders"] += 1
                continue
            message = order.message
            message.amount = round(sum(order.amounts if summed else order.amounts[:1]), 6)
            message.quantity = sum(sum(copies if summed else copies[:1]) for copies in order.quantities.values())
            if message.amount < 0 or (message.type or "").lower() == "refund":
                message.event_id = f"{message.event_id} refunded {message.timestamp}"
            yield order.number, message


def _as_id(cell: Any) -> str:
    """Undoes what a spreadsheet does to an id that looks like a number, where that can be undone."""
    if isinstance(cell, float) and abs(cell) >= 1e15:
        cell = f"{cell:E}"
    # A fixed-width export may pad an id with NULs.
    text = "" if cell is None else str(cell).rstrip("\0").strip()
    if ("." in text or "E+" in text) and (match := _WHOLE_NUMBER.fullmatch(text)):
        if not match[1]:
            raise BadEvent("bad_field", f"a spreadsheet has rounded the id {text}. Export that column as text")
        return match[1]
    return text

"""The at-risk list, by value at risk. It reads the index and then only the records that it needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import msgspec

from churn_core.events.facts import facts_of, usual_gap_days
from churn_core.monitor.context import Context
from churn_core.times import DAY, NEVER, format_iso
from churn_io.monitor.transaction import read
from churn_io.store import Store

RECORDS_AT_ONCE = 200


class Listed(msgspec.Struct):
    """Risk and value are as of the customer's last check."""

    customer_id: str
    risk: float
    value_at_risk: float
    usual_spend: float
    orders: int
    days_since_last_order: int | None
    usual_gap_days: int | None
    alerted_at: str | None
    """None if they were at risk before monitoring began."""


@dataclass(frozen=True)
class Filters:
    search: str = ""
    min_value: float = 0.0
    min_risk: float = 0.0
    max_days: int | None = None
    alerted: Literal["", "yes", "no"] = ""

    @property
    def need_records(self) -> bool:
        return bool(self.min_risk or self.max_days is not None or self.alerted)

    def admit(self, row: Listed) -> bool:
        recent = self.max_days is None or (row.days_since_last_order or 0) <= self.max_days
        return recent and row.risk >= self.min_risk and self.alerted in ("", "yes" if row.alerted_at else "no")


def candidates(store: Store, filters: Filters) -> Iterator[str]:
    return store.customers.by_value(filters.min_value, filters.search.strip())


def listed(store: Store, context: Context, customers: Iterator[str], filters: Filters) -> Iterator[Listed]:
    horizon = context.require_model().card.horizon
    while chunk := list(islice(customers, RECORDS_AT_ONCE)):
        records = read(store.customers, chunk, context)
        facts = facts_of(records.windows, horizon)[["orders", "last_order", "usual_spend"]].tolist()
        figures = records.header[["risk", "value_at_risk"]].tolist()
        statuses = records.status[["at_risk", "silent", "raised_at"]].tolist()
        for index, customer in enumerate(chunk):
            (orders, last_order, spend), (risk, value), (at_risk, silent, raised_at) = (
                facts[index],
                figures[index],
                statuses[index],
            )
            days = max(context.clock - last_order, 0) // DAY if last_order != NEVER else None
            row = Listed(
                customer,
                round(risk, 6),
                round(value, 2),
                round(spend, 2),
                orders,
                days,
                None,
                None if silent else format_iso(raised_at),
            )
            if at_risk and filters.admit(row):
                row.usual_gap_days = usual_gap_days(records.windows.counted(index))
                yield row

"""The at-risk list, by value at risk. It reads the index, and then only the records that it needs."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from churn_core.monitor.context import Context
from churn_core.monitor.customers import Customers
from churn_core.monitor.table import Row, latest_moments, rows_of
from churn_io.monitor.transaction import read
from churn_io.store import Store

RECORDS_AT_ONCE = 500


@dataclass(frozen=True)
class Filters:
    search: str = ""
    min_value: float = 0.0
    min_risk: float = 0.0
    max_days: int | None = None
    alerted: Literal["", "yes", "no"] = ""

    def admit(self, row: Row) -> bool:
        recent = self.max_days is None or (row.days_since_last_order or 0) <= self.max_days
        worth = row.risk >= self.min_risk and row.value_at_risk >= self.min_value
        return recent and worth and self.alerted in ("", "yes" if row.alerted_at else "no")


def listed_rows(store: Store, context: Context, ids: list[str], *, with_reasons: bool) -> list[Row]:
    def look(customers: Customers) -> list[Row]:
        at = latest_moments(customers.facts, context.clock)
        return rows_of(customers, context, at, only_listed=True, with_reasons=with_reasons)

    return read(store, ids, context, look)


def with_reasons(store: Store, context: Context, rows: list[Row]) -> list[Row]:
    again = listed_rows(store, context, [row.customer_id for row in rows], with_reasons=True)
    by_id = {row.customer_id: row for row in again}
    return [by_id.get(row.customer_id, row) for row in rows]


class Listing:
    """Rows with today's risks and no reasons yet, the highest value at risk first.

    The index is by usual spend, which no value at risk exceeds. So a row's place is certain once it is worth as
    much as the spend of the next customer unread.
    """

    def __init__(self, store: Store, context: Context, filters: Filters, most_examined: float = math.inf) -> None:
        self._store, self._context, self._filters, self._most = store, context, filters, most_examined
        self.cut_short = False
        """Whether it stopped at `most_examined`, with more customers that might match."""

    def __iter__(self) -> Iterator[Row]:
        filters, index = self._filters, self._store.at_risk
        candidates = iter(index.search(filters.search.strip())) if filters.search.strip() else index.by_spend()
        waiting: list[tuple[float, str, Row]] = []
        seen: set[str] = set()
        while not self.cut_short and (chunk := dict(islice(candidates, RECORDS_AT_ONCE))):
            for row in listed_rows(self._store, self._context, [*chunk.keys() - seen], with_reasons=False):
                if filters.admit(row):
                    heapq.heappush(waiting, (-row.value_at_risk, row.customer_id, row))
            seen.update(chunk)
            ceiling = min(chunk.values())
            while waiting and -waiting[0][0] > ceiling:
                yield heapq.heappop(waiting)[2]
            if ceiling < filters.min_value:
                break
            self.cut_short = len(seen) >= self._most and next(candidates, None) is not None
        yield from (row for *_, row in sorted(waiting))

"""What the console shows. The pages and the API both read it from here."""

import contextlib
import csv
import io
from collections.abc import Iterator
from itertools import islice

import msgspec

from churn_core.alerts.outcomes import Outcomes
from churn_core.errors import UserError
from churn_core.explain.detail import CustomerDetail
from churn_core.model.card import Card
from churn_core.monitor.table import Row
from churn_core.times import format_iso
from churn_io.monitor.listing import Filters, Listing, with_reasons
from churn_io.monitor.live import LiveModel
from churn_io.monitor.lookup import look_up
from churn_io.monitor.opening import open_store
from churn_io.settings import Settings
from churn_io.store.registry import Decision
from churnwatch.score_table import as_text

PAGE_ROWS = 50
MOST_EXAMINED = 20_000
"""A page looks no further down the list than this. The CSV has no such limit."""


class Overview(msgspec.Struct):
    customers: int
    at_risk: int
    clock: str | None
    threshold: float | None
    held: str | None


class Page(msgspec.Struct):
    customers: list[Row]
    page: int
    more: bool
    cut_short: bool
    """There may be further matches, lower down than a page looks."""


class ModelReport(msgspec.Struct):
    live: Card | None
    held_by_rollback: bool
    history: list[Decision]
    outcomes: Outcomes | None


class Views:
    def __init__(self, settings: Settings) -> None:
        self._store = open_store(settings)
        self._live = LiveModel(self._store, settings)

    def warm_up(self) -> None:
        """Load the model and the compiled code now, so that the first visitor does not wait for them."""
        with contextlib.suppress(UserError):
            for row in self.page(Filters(), 1).customers[:1]:
                self.customer(row.customer_id)

    def overview(self) -> Overview:
        control = self._store.control.read()
        context, census = self._live.context(control), self._store.customers.census(control.time.clock)
        threshold = context.policy.threshold if context.model else None
        clock = format_iso(control.time.clock) if control.time.clock else None
        return Overview(census.customers, census.at_risk, clock, threshold, control.why_held)

    def page(self, filters: Filters, number: int) -> Page:
        context = self._live.context()
        listing = Listing(self._store, context, filters, MOST_EXAMINED)
        rows = list(islice(listing, (number - 1) * PAGE_ROWS, number * PAGE_ROWS + 1))
        shown = with_reasons(self._store, context, rows[:PAGE_ROWS])
        return Page(shown, number, len(rows) > PAGE_ROWS, listing.cut_short)

    def export(self, filters: Filters) -> Iterator[str]:
        """Fails at once where there is no model or no Redis, since a response cannot once it has begun."""
        context = self._live.context()
        context.require_model()
        rows = iter(Listing(self._store, context, filters))
        return _as_csv(with_reasons(self._store, context, chunk) for chunk in iter(lambda: [*islice(rows, 1000)], []))

    def customer(self, customer: str) -> CustomerDetail:
        return look_up(self._store, self._live.context(), customer)

    def model(self) -> ModelReport:
        control = self._store.control.read()
        model = self._live.context(control).model
        history = self._store.registry.history()[::-1]
        return ModelReport(model.card if model else None, control.model.pinned, history, self._store.control.outcomes())


def _as_csv(chunks: Iterator[list[Row]]) -> Iterator[str]:
    # The byte-order mark makes Excel read it as UTF-8.
    yield "\ufeff" + ",".join(Row.__struct_fields__) + "\r\n"
    for rows in chunks:
        text = io.StringIO()
        cells = (msgspec.structs.astuple(row) for row in rows)
        csv.writer(text).writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in cells)
        yield text.getvalue()

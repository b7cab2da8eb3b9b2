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
from churn_core.times import format_iso
from churn_io.monitor.listing import Filters, Listed, candidates, listed
from churn_io.monitor.live import LiveModel
from churn_io.monitor.lookup import look_up
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.control import HOLDS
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
    customers: list[Listed]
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
        self._store = Store(settings)
        self._live = LiveModel(self._store, settings)

    def warm_up(self) -> None:
        """Load the model and the compiled code now, so that the first visitor does not wait for them."""
        with contextlib.suppress(UserError):
            for row in self.page(Filters(), 1).customers[:1]:
                self.customer(row.customer_id)

    def overview(self) -> Overview:
        control = self._store.control.read()
        context, census = self._live.context(control), self._store.customers.census(control.clock)
        threshold = context.policy.threshold if context.model else None
        clock = format_iso(control.clock) if control.clock else None
        return Overview(census.customers, census.at_risk, clock, threshold, HOLDS.get(control.hold or ""))

    def page(self, filters: Filters, number: int) -> Page:
        found = candidates(self._store, filters)
        examined, skip = islice(found, MOST_EXAMINED), (number - 1) * PAGE_ROWS
        if not filters.need_records:
            examined, skip = islice(examined, skip, skip + PAGE_ROWS + 1), 0
        rows = list(islice(listed(self._store, self._live.context(), examined, filters), skip, skip + PAGE_ROWS + 1))
        more = len(rows) > PAGE_ROWS
        return Page(rows[:PAGE_ROWS], number, more, not more and next(found, None) is not None)

    def export(self, filters: Filters) -> Iterator[str]:
        """Fails at once where there is no model or no Redis, since a response cannot once it has begun."""
        context = self._live.context()
        context.require_model()
        return _as_csv(listed(self._store, context, candidates(self._store, filters), filters))

    def card(self) -> Card:
        return self._live.context().require_model().card

    def customer(self, customer: str) -> CustomerDetail:
        return look_up(self._store, self._live.context(), customer)

    def model(self) -> ModelReport:
        control = self._store.control.read()
        model = self._live.context(control).model
        history = self._store.registry.history()[::-1]
        return ModelReport(model.card if model else None, control.pinned, history, self._store.control.outcomes())


def _as_csv(rows: Iterator[Listed]) -> Iterator[str]:
    # The byte-order mark makes Excel read it as UTF-8.
    yield "\ufeff" + ",".join(Listed.__struct_fields__) + "\r\n"
    while chunk := list(islice(rows, 1000)):
        text = io.StringIO()
        csv.writer(text).writerows((as_text(row.customer_id), *msgspec.structs.astuple(row)[1:]) for row in chunk)
        yield text.getvalue()

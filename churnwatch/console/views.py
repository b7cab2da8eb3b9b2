"""What the console shows. The pages, the API and the CSV export all read it from here."""

import contextlib
import csv
import io
import math
import threading
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
from redis.exceptions import NoPermissionError

from churn_core.alerts.outcomes import Outcomes
from churn_core.errors import UserError
from churn_core.explain.detail import CustomerDetail
from churn_core.model.card import Card
from churn_core.people import OWN_FIELDS, WorkState
from churn_core.times import format_iso
from churn_io.customers.people import known_ids
from churn_io.customers.transaction import CustomerUpdater
from churn_io.opening import open_store
from churn_io.settings import Settings, secret_text
from churn_io.store import Store
from churn_io.store.keys import SHARDS
from churn_io.store.registry import Decision
from churn_io.table.filters import WORK_STATES, Filters
from churn_io.table.live import LiveTable
from churn_io.table.lookup import look_up
from churn_io.table.revenue import Revenue, read_revenue
from churn_io.table.rows import LAST_COLUMNS, Row
from churn_io.table.table import CustomerTable
from churn_io.table.team import MOST_OWNERS, Team, read_team
from churn_io.table.trends import Trends, read_trends
from churnwatch.console.actions import MOST_CUSTOMERS, Recorded, Work, record_unmerge, record_work
from churnwatch.console.trust import Trust, trust_in
from churnwatch.health.problems import find_problems, restarts_in_words
from churnwatch.offline.score_table import as_cell

_LATER_FIELDS = (*OWN_FIELDS, "work", "last_action", "segments", *LAST_COLUMNS)
_FIELDS = [*(field for field in Row.__struct_fields__ if field not in _LATER_FIELDS), *OWN_FIELDS, "work"]
_ACTION_COLUMNS = {
    "last_action_at": "time",
    "campaign": "campaign",
    "snoozed_until": "until",
    "note": "note",
    "last_action_by": "by",
}

PAGE_ROWS = 50
MOST_CHOICES = 100


def as_csv(chunks: Iterable[list[Row]], segment_fields: list[str]) -> Iterator[str]:
    ours = [*_FIELDS, *_ACTION_COLUMNS]
    segments = [
        f"{field} (segment)" if field in (*ours, *LAST_COLUMNS, "lost_reason") else field for field in segment_fields
    ]
    # The byte-order mark makes Excel read it as UTF-8.
    yield "\ufeff" + _lines([[*ours, *segments, *LAST_COLUMNS, "lost_reason"]])
    for rows in chunks:
        yield _lines(
            [
                *("hold-out" if name == "stage" and not row.stage else getattr(row, name) for name in _FIELDS),
                *(getattr(row.last_action, name, None) for name in _ACTION_COLUMNS.values()),
                *map(row.segments.get, segment_fields),
                *(getattr(row, name) for name in LAST_COLUMNS),
                getattr(row.last_action, "reason", None),
            ]
            for row in rows
        )


def _lines(rows: Iterable[list[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(as_cell, row) for row in rows)
    return text.getvalue()


class Overview(msgspec.Struct):
    customers: int
    at_risk: int
    clock: str | None
    threshold: float | None
    """The threshold. Where thresholds follow value, this is the median leaver's."""
    thresholds: str
    """The thresholds in words."""
    alerts_per_week: int | None
    held: str | None
    watching: bool
    problems: list[str]
    """What keeps churnwatch from watching, each with what to do about it."""
    restarts: list[str]
    """A sentence for each process that `up` has had to start again."""
    alerts_waiting: int
    """About how many alerts wait because of a hold or of missing orders."""
    currency: str | None
    value_means: str
    """What a customer's value is, in words."""
    subscriptions: bool
    gone: str
    """The word for the stage `lapsed`, which is "cancelled" for subscribers."""
    holdout_share: float
    first_time_alerts: bool
    """Whether the policy raises first-time buyers."""


class ListPage(msgspec.Struct):
    customers: list[Row]
    page: int
    more: bool
    total: int
    value_at_risk: float
    value: float
    """The sum of their usual spend, or of their monthly value."""
    by_work: dict[WorkState, int]
    """How many customers match the other filters, in each state of work."""
    owners: list[str]
    segments: dict[str, list[str]]
    """The values to filter by, for each field that has few enough."""
    expected_spend_90d: float | None = None
    expected_spend_365d: float | None = None
    """These sums leave out the hold-out."""


class ModelReport(msgspec.Struct):
    live: Card | None
    held_by_rollback: bool
    history: list[Decision]
    outcomes: Outcomes | None
    trust: Trust | None


class Views:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.user_header = settings.console_user_header
        self.team_token = secret_text(settings.console_team_token)
        self.currency = settings.currency
        self._store = open_store(settings)
        self._live = CustomerUpdater(self._store, settings)
        self._table = LiveTable(self._live)

    def start(self) -> None:
        """Start to load the table. The compiled code is loaded now, so that the first visitor does not wait for it."""
        with contextlib.suppress(UserError):
            for customer in self._store.customers.sample(SHARDS):
                self.customer(customer)
        threading.Thread(target=self._table.keep_up, daemon=True).start()

    def table(self) -> CustomerTable | None:
        """None while there is no model, since nobody has a row until then."""
        return self._table.current() if self._live.context().model else None

    def loaded_table(self) -> CustomerTable:
        """The table, for a process that has no thread to load it."""
        for _ in range(SHARDS):
            self._table.catch_up()
        return self._table.current()

    def overview(self) -> Overview:
        control = self._store.control.read()
        context = self._live.context(control)
        census = self._store.customers.census(control.time.clock)
        definition = context.model.definition if context.model else None
        problems = find_problems(self._store, control)
        return Overview(
            census.customers,
            census.at_risk,
            format_iso(control.time.clock) if control.time.clock else None,
            context.policy.threshold if context.model else None,
            context.policy.thresholds_in_words() if context.model else "",
            context.choices.alerts_per_week,
            control.why_held,
            not problems,
            list(map(str, problems)),
            restarts_in_words(self._store),
            control.holds.alerts_waiting,
            self.currency or control.metadata.currency or None,
            definition.say(definition.words.value) if definition else "value",
            bool(definition and definition.renews_by_itself),
            definition.words.gone if definition else "lapsed",
            control.policy.holdout_share,
            bool(context.model and context.policy.first_time_buyers),
        )

    def page(self, filters: Filters, number: int, *, or_last: bool = False) -> tuple[ListPage, list[str]]:
        """One page of a list, and everyone on any of its pages whom the team may act on, unless they are too many."""
        if not (table := self.table()):
            return ListPage([], number, False, 0, 0, 0, dict.fromkeys(WORK_STATES, 0), [], {}), []
        matches = table.select(filters)
        total = matches.total
        choices = table.segment_counts(table.in_stage(filters.stage), most_values=MOST_OWNERS)
        if or_last:
            number = min(number, max(math.ceil(total.customers / PAGE_ROWS), 1))
        page = ListPage(
            customers=table.rows(matches.first(number * PAGE_ROWS)[(number - 1) * PAGE_ROWS :]),
            page=number,
            more=number * PAGE_ROWS < total.customers,
            total=total.customers,
            value_at_risk=total.value_at_risk,
            value=total.value,
            by_work=matches.by_work,
            owners=list(choices.pop("owner", ())),
            segments={field: list(values) for field, values in choices.items() if len(values) <= MOST_CHOICES},
            expected_spend_90d=matches.expected_spend(90),
            expected_spend_365d=matches.expected_spend(365),
        )
        workable = matches.rows[~table["held_out"][matches.rows]]
        return page, table.ids(workable) if len(workable) <= MOST_CUSTOMERS else []

    def due_within(self, ids: list[str], days: int) -> list[Row]:
        """Those of these customers who lapse or renew within so many days, the soonest first."""
        table = self._table.current()
        due = np.flatnonzero(table.among(ids) & (table["days_left"] < days) & ~table["held_out"])
        return table.rows(due[np.argsort(table["days_left"][due], kind="stable")], with_reasons=False)

    def held_out_among(self, ids: list[str]) -> list[Row]:
        table = self.table()
        return table.rows(np.flatnonzero(table.among(ids) & table["held_out"]), with_reasons=False) if table else []

    def export(self, filters: Filters) -> Iterator[str]:
        """A list as CSV. Without a model or Redis it fails at once, as a response cannot fail once it has begun."""
        table = self._table.current()
        matches = table.select(filters)
        return as_csv(matches.in_chunks(), table.segment_fields(filters.stage))

    def customer(self, customer: str) -> CustomerDetail:
        return look_up(self._store, self._table.context(), customer, self._settings.timezone)

    def is_customer(self, text: str) -> bool:
        return bool(known_ids(self._store, [text]))

    def trends(self) -> Trends:
        return read_trends(self._table.current(), self._store.figures.days().values())

    def team(self) -> Team:
        return read_team(table) if (table := self.table()) else Team([], [])

    def revenue(self) -> Revenue:
        return read_revenue(self._table.current())

    @property
    def store(self) -> Store:
        return self._store

    def outcomes(self) -> Outcomes | None:
        return self._store.control.outcomes()

    def model(self) -> ModelReport:
        control = self._store.control.read()
        outcomes = self.outcomes()
        model = self._live.context(control).model
        history = self._store.registry.history()[::-1]
        trust = trust_in(model.card, control, history, outcomes) if model else None
        return ModelReport(model.card if model else None, control.model.pinned, history, outcomes, trust)

    def record(self, work: Work) -> Recorded:
        if work.owner and (table := self.table()):
            work.owner = table.spelling_of(work.owner)
        return record_work(work, self._store, self._settings)

    def customers_of(self, action_id: str) -> list[str]:
        """Everyone for whom this action was taken."""
        table = self._table.current()
        return table.ids(np.flatnonzero(table.labelled("action_ids", action_id)))

    def release_alerts(self) -> None:
        try:
            self._store.control.resume()
        except NoPermissionError:
            raise UserError("This console may only read from Redis. Ask for `churnwatch resume` to be run.") from None

    def unmerge(self, customer: str) -> None:
        record_unmerge(customer, self._store, self._settings)

"""What the console shows. The pages, the API and the CSV export all read it from here."""

import contextlib
import csv
import io
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, Generic, NoReturn, TypeVar

import msgspec
from redis.exceptions import NoPermissionError

from churn_core.alerts.outcomes import Outcomes
from churn_core.errors import UserError
from churn_core.explain.detail import CustomerDetail
from churn_core.model.card import Card
from churn_core.monitor.table import Row
from churn_core.monitor.trends import Trends
from churn_core.people import OWN_FIELDS, WorkState
from churn_core.times import format_iso
from churn_io.customers.lookup import look_up
from churn_io.customers.opening import open_store
from churn_io.customers.people import known_ids
from churn_io.customers.samples import read_trends
from churn_io.customers.transaction import LiveModel
from churn_io.customers.worklist import STAGES, Filters, ListedStage, Worklist, live_rows
from churn_io.settings import Settings
from churn_io.store.registry import Decision
from churnwatch.console.actions import Work, record_unmerge, record_work
from churnwatch.console.trust import Trust, trust_in
from churnwatch.problems import find_problems, restarts_in_words
from churnwatch.score_table import as_cell

T = TypeVar("T")

LEAST_PAUSE_SECONDS = 10
PAUSE_PER_SECOND_OF_WORK = 9

_FIELDS = [field for field in Row.__struct_fields__ if field not in (*OWN_FIELDS, "work", "last_action", "segments")]
_FIELDS += [*OWN_FIELDS, "work"]
_ACTION_COLUMNS = {"last_action_at": "time", "campaign": "campaign", "snoozed_until": "until", "note": "note"}

PAGE_ROWS = 50
MOST_CACHED = 200_000
"""The most customers of one stage that are cached, from the most valuable down. The CSV export has no such limit."""
QUICK_LIST, QUICK_TRENDS = 2000, 300
"""A list, or the trends, of at most this many customers is computed afresh for each request and not cached."""
MOST_CHOICES = 100


class CachedView(Generic[T]):
    def __init__(self, load: Callable[[], T], is_quick: Callable[[], bool]) -> None:
        """A value that is cached and renewed in the background, except while it is quick to load."""
        self._load = load
        self._is_quick = is_quick
        self._first_load = threading.Lock()
        self.value: T | None = None

    def get(self) -> T:
        if self._is_quick():
            self.value = None
            return self._load()
        with self._first_load:
            if (value := self.value) is None:
                value = self.value = self._load()
        return value

    def renew(self) -> None:
        try:
            self.value = None if self._is_quick() else self._load()
        except Exception:
            # The next request then loads it again, and reports the error.
            self.value = None


def keep_renewing(views: Sequence[CachedView[Any]]) -> NoReturn:
    """Renew the cached views for ever, with pauses that keep this under a tenth of a core."""
    worked = 0.0
    while True:
        time.sleep(max(LEAST_PAUSE_SECONDS, PAUSE_PER_SECOND_OF_WORK * worked))
        started = time.thread_time()
        for view in views:
            view.renew()
        worked = time.thread_time() - started


def as_csv(chunks: Iterable[list[Row]], segment_fields: list[str]) -> Iterator[str]:
    ours = [*_FIELDS, *_ACTION_COLUMNS]
    cells_of = attrgetter(*_FIELDS)
    # The byte-order mark makes Excel read it as UTF-8.
    yield "\ufeff" + _lines([[*ours, *(f"{field} (segment)" if field in ours else field for field in segment_fields)]])
    for rows in chunks:
        yield _lines(
            [
                *cells_of(row),
                *(getattr(row.last_action, name, None) for name in _ACTION_COLUMNS.values()),
                *map(row.segments.get, segment_fields),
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
    holdout_share: float


class Page(msgspec.Struct):
    customers: list[Row]
    page: int
    more: bool
    cut_short: bool
    """True if the stage has further customers of lower value, which only the CSV export includes."""
    total: int
    value_at_risk: float
    by_work: dict[WorkState, int]
    """How many customers match the other filters, in each state of work."""
    owners: list[str]
    segments: dict[str, list[str]]
    """The values to filter by, for each field that has few enough."""


class ModelReport(msgspec.Struct):
    live: Card | None
    held_by_rollback: bool
    history: list[Decision]
    outcomes: Outcomes | None
    trust: Trust | None


class Views:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._store = open_store(settings)
        self._live = LiveModel(self._store, settings)
        self._lists = {
            stage: CachedView(partial(self._load_list, stage), partial(self._is_short, stage)) for stage in STAGES
        }
        self._trends = CachedView(
            lambda: read_trends(self._store, self._live.context()),
            lambda: self._store.customers.census(0).customers <= QUICK_TRENDS,
        )

    def start(self) -> None:
        """Load the model, the compiled code and the large views now, so that the first visitor does not wait."""
        with contextlib.suppress(UserError):
            for row in [row for stage in STAGES for row in self.page(Filters(stage), 1).customers][:1]:
                self.customer(row.customer_id)
            self.trends()
        threading.Thread(target=keep_renewing, args=([*self._lists.values(), self._trends],), daemon=True).start()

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
            self._settings.currency or control.metadata.currency or None,
            definition.say(definition.words.value) if definition else "value",
            bool(definition and definition.renews_by_itself),
            control.policy.holdout_share,
        )

    def page(self, filters: Filters, number: int) -> Page:
        """One page of a list. Its rows are read afresh, and any that no longer belong make way for the next."""
        worklist = self._lists[filters.stage].get()
        context = self._live.context()
        selection = worklist.select(filters)
        for _ in range(3):
            ids = selection.ids(start := (number - 1) * PAGE_ROWS, PAGE_ROWS)
            rows = live_rows(self._store, context, ids, filters.stage, with_reasons=True) if ids else []
            worklist.update(ids, rows)
            if (selection := worklist.select(filters)).ids(start, PAGE_ROWS) == ids:
                break
        segments = {field: values for field, values in worklist.segments.items() if len(values) <= MOST_CHOICES}
        more = number * PAGE_ROWS < len(selection)
        counts = dict(selection.by_work)
        return Page(
            rows, number, more, worklist.cut_short, len(selection), selection.value_at_risk, counts,
            worklist.owners[: 5 * MOST_CHOICES], segments,
        )  # fmt: skip

    def matching(self, filters: Filters) -> list[str]:
        return self._lists[filters.stage].get().select(filters).ids()

    def export(self, filters: Filters) -> Iterator[str]:
        """A list as CSV. It fails at once if there is no model or no Redis, as a response cannot fail once it has
        begun.
        """
        context = self._live.context()
        context.require_model()
        worklist = Worklist(self._store, context, filters.stage)
        chunks = worklist.select(filters).in_chunks()
        rows = (live_rows(self._store, context, ids, filters.stage, with_reasons=True) for ids in chunks)
        return as_csv(rows, list(worklist.segments))

    def customer(self, customer: str) -> CustomerDetail:
        return look_up(self._store, self._live.context(), customer)

    def is_customer(self, text: str) -> bool:
        return bool(known_ids(self._store, [text]))

    def trends(self) -> Trends:
        return self._trends.get()

    def outcomes(self) -> Outcomes | None:
        return self._store.control.outcomes()

    def model(self) -> ModelReport:
        control = self._store.control.read()
        outcomes = self.outcomes()
        model = self._live.context(control).model
        history = self._store.registry.history()[::-1]
        trust = trust_in(model.card, control, history, outcomes) if model else None
        return ModelReport(model.card if model else None, control.model.pinned, history, outcomes, trust)

    def record(self, work: Work) -> int:
        ids = record_work(work, self._store, self._settings)
        context = self._live.context()
        for stage, kept in self._lists.items():
            if (worklist := kept.value) is not None:
                worklist.update(ids, live_rows(self._store, context, ids, stage, with_reasons=False))
        return len(ids)

    def release_alerts(self) -> None:
        try:
            self._store.control.resume()
        except NoPermissionError:
            raise UserError("This console may only read from Redis. Ask for `churnwatch resume` to be run.") from None

    def unmerge(self, customer: str) -> None:
        record_unmerge(customer, self._store, self._settings)

    def _load_list(self, stage: ListedStage) -> Worklist:
        return Worklist(self._store, self._live.context(), stage, MOST_CACHED)

    def _is_short(self, stage: ListedStage) -> bool:
        lists = self._store.lists
        return lists.count(STAGES[stage]) + (stage == "lapsed") * lists.count(STAGES["at_risk"]) <= QUICK_LIST

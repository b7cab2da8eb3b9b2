"""One stage's customers as columns in memory, so that a page can filter, count and sort a long list at once."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal, get_args

import numpy as np

from churn_core.alerts.scores import AT_RISK, LAPSED, SLIPPING
from churn_core.arrays import Ints, Mask
from churn_core.events.ids import usual_spelling
from churn_core.monitor.customers import Context, Customers
from churn_core.monitor.table import Row, add_people, latest_moments, rows_of
from churn_core.people import WorkState, work_time
from churn_io.clock import wall_clock
from churn_io.customers.transaction import read
from churn_io.store import Store

ListedStage = Literal["at_risk", "slipping", "lapsed"]
Order = Literal["priority", "value", "days_left", "risk"]
STAGES: dict[ListedStage, int] = {"at_risk": AT_RISK, "slipping": SLIPPING, "lapsed": LAPSED}
WORK_STATES: tuple[WorkState, ...] = get_args(WorkState)
NO_OWNER = "-"
RECORDS_AT_ONCE = 1000

_COLUMNS = np.dtype(
    [
        ("priority", "f8"),
        ("value", "f8"),
        ("risk", "f8"),
        ("days_silent", "f8"),
        ("days_left", "f8"),  # NaN where there is no deadline, so that those sort last
        ("alerted", "?"),
        ("work", "u1"),
        ("owner", "O"),
        ("text", "O"),  # what a search looks in
        ("present", "?"),  # still in this stage
    ]
)


@dataclass(frozen=True)
class Filters:
    stage: ListedStage = "at_risk"
    search: str = ""
    owner: str = ""
    segment: str = ""
    """A segment, written as FIELD=VALUE."""
    min_value: float = 0.0
    min_risk: float = 0.0
    max_days: int | None = None
    alerted: Literal["", "yes", "no"] = ""
    work: WorkState | Literal["all"] = "all"
    sort: Order = "priority"


def live_rows(store: Store, context: Context, ids: list[str], stage: ListedStage, *, with_reasons: bool) -> list[Row]:
    """Rows for those of the ids that are in this stage now, in the order given."""

    def look(customers: Customers) -> list[Row]:
        at = latest_moments(customers.facts, context.clock)
        found = rows_of(customers, context, at, only_listed=stage == "at_risk", with_reasons=with_reasons)
        found = [row for row in found if stage in ("at_risk", row.stage)]
        notes = store.notes.read([row.customer_id for row in found])
        add_people(found, customers, notes, context, work_time(context.clock, wall_clock()))
        return found

    rows = {row.customer_id: row for row in read(store, ids, context, look)}
    return [rows[customer] for customer in ids if customer in rows]


class Worklist:
    def __init__(self, store: Store, context: Context, stage: ListedStage, most: int | None = None) -> None:
        """Read a stage's list from Redis. With `most`, only that many of the most valuable customers are read."""
        listed = (customer for customer, _ in store.lists.by_spend(STAGES[stage]))
        if stage == "lapsed":
            # Under `inactivity`, a customer who was raised stays on the at-risk list when they lapse, so both lists are
            # read.
            listed = (customer for customer in chain(listed, dict(store.lists.by_spend())))
        ids = list(dict.fromkeys(islice(listed, most)))
        self.cut_short = next(listed, None) is not None
        self.ids: list[str] = []
        members: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        parts = [np.zeros(0, _COLUMNS)]
        for start in range(0, len(ids), RECORDS_AT_ONCE):
            rows = live_rows(store, context, ids[start : start + RECORDS_AT_ONCE], stage, with_reasons=False)
            for row in rows:
                for segment in row.segments.items():
                    members[segment].append(len(self.ids))
                self.ids.append(row.customer_id)
            parts.append(np.array(list(map(_columns_of, rows)), _COLUMNS))
        self._columns = np.concatenate(parts)
        self._places = {customer: place for place, customer in enumerate(self.ids)}
        self._members = {f"{field}={value}": places for (field, value), places in members.items()}
        self.segments: dict[str, list[str]] = {}
        """The values that each segment field has among these customers."""
        for field, value in sorted(members):
            self.segments.setdefault(field, []).append(value)
        by_value = np.argsort(-self._columns["value"], kind="stable")
        keys = {name: -self._columns[name] for name in ("priority", "risk")} | {"days_left": self._columns["days_left"]}
        self._orders = {"value": by_value} | {
            name: by_value[np.argsort(key[by_value], kind="stable")] for name, key in keys.items()
        }
        self._owners = set(self._columns["owner"].tolist())

    @property
    def owners(self) -> list[str]:
        return sorted(self._owners - {NO_OWNER})

    def update(self, asked_for: Iterable[str], rows: list[Row]) -> None:
        """Take in rows that were read more recently. A customer who was asked for and has no row has left the stage."""
        self._columns["present"][[self._places[each] for each in asked_for if each in self._places]] = False
        for row in (row for row in rows if row.customer_id in self._places):
            self._columns[self._places[row.customer_id]] = _columns_of(row)
            self._owners.add(row.owner or NO_OWNER)

    def select(self, filters: Filters) -> "Matches":
        columns = self._columns
        matching = self._matching(filters)
        counts = np.bincount(columns["work"][matching], minlength=len(WORK_STATES)).tolist()
        if filters.work != "all":
            matching &= columns["work"] == WORK_STATES.index(filters.work)
        order = self._orders[filters.sort]
        value = round(float(columns["value"][matching].sum()), 2)
        return Matches(self.ids, order[matching[order]], value, Counter(dict(zip(WORK_STATES, counts, strict=True))))

    def _matching(self, filters: Filters) -> Mask:
        columns = self._columns
        matching: Mask = (
            columns["present"] & (columns["value"] >= filters.min_value) & (columns["risk"] >= filters.min_risk)
        )
        if filters.max_days is not None:
            matching &= columns["days_silent"] <= filters.max_days
        if filters.alerted:
            matching &= columns["alerted"] == (filters.alerted == "yes")
        if filters.owner:
            matching &= columns["owner"] == filters.owner
        if filters.segment:
            matching &= np.isin(np.arange(len(matching)), self._members.get(filters.segment, []))
        if wanted := _searchable(filters.search.strip()):
            matching[matching] = [wanted in text for text in columns["text"][matching].tolist()]
        return matching


@dataclass(frozen=True)
class Matches:
    _ids: list[str]
    _places: Ints
    value_at_risk: float
    by_work: Counter[WorkState]
    """How many customers are in each state of work, among those who match all the other filters."""

    def __len__(self) -> int:
        return len(self._places)

    def ids(self, start: int = 0, count: int | None = None) -> list[str]:
        return [self._ids[place] for place in self._places[start:][:count].tolist()]

    def in_chunks(self) -> Iterator[list[str]]:
        return (self.ids(start, RECORDS_AT_ONCE) for start in range(0, len(self), RECORDS_AT_ONCE))


def _searchable(text: str) -> str:
    return usual_spelling(text).casefold()


def _columns_of(row: Row) -> tuple[object, ...]:
    text = "\n".join(filter(None, (row.customer_id, row.name, row.email, row.owner, *row.segments.values())))
    days_left = np.nan if row.days_left is None else row.days_left
    numbers = row.value_at_risk, row.risk, row.days_since_last_order or 0, days_left, row.alerted_at is not None
    return row.priority, *numbers, WORK_STATES.index(row.work), row.owner or NO_OWNER, _searchable(text), True

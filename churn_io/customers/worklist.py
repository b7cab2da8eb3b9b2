"""Lists of customers, read from the records that the worker keeps. Every total on every page is a sum over one."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from itertools import compress
from typing import Literal, get_args
from urllib.parse import urlencode

import numpy as np

from churn_core.alerts.alert import days_left
from churn_core.alerts.policy import at_risk_since, has_open_alert
from churn_core.alerts.scores import ACTIVE, AT_RISK, LAPSED, NEW, SLIPPING, STAGE_NAMES
from churn_core.arrays import Mask, Structs
from churn_core.events.facts import facts_of, first_order_day_after, has_joined, is_cancelled
from churn_core.events.notes import INVOLUNTARY, Note
from churn_core.monitor.customers import Context, Customers
from churn_core.monitor.table import Row, add_people, latest_moments, rows_of, rows_without_risk, worth
from churn_core.monitor.trends import Total
from churn_core.people import NOT_SEGMENTS, WorkState, cancel_reason, contacts_in, owner_key, work_state, work_time
from churn_core.times import DAY, NEVER, WEEK
from churn_io.clock import wall_clock
from churn_io.customers.transaction import PAGE, read
from churn_io.store import Store

ListedStage = Literal["at_risk", "slipping", "lapsed", "active", "new", "in_danger", "current", "all"]
"""A stage, or several: `in_danger` is slipping or at risk, and `current` is everyone who has not lapsed."""
Move = Literal["at_risk", "contacted", "came_back", "lapsed", "joined"]
Order = Literal["priority", "value", "days_left", "risk"]
WORK_STATES: tuple[WorkState, ...] = get_args(WorkState)
NO_OWNER = "-"
NO_CAMPAIGN = " "
"""The filter for contacts that name no campaign. No campaign has this name, since names are trimmed."""
MONTH = 30 * DAY
RECORDS_AT_ONCE = 1000

_INDEXED = {"at_risk": (AT_RISK,), "slipping": (SLIPPING,), "in_danger": (AT_RISK, SLIPPING)}
"""The lists that the worker keeps in Redis. Any other list is found by reading every customer."""
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "\N{LATIN SMALL LETTER DOTLESS I}": "i", "æ": "ae", "œ": "oe", "þ": "th"}
)
"""Letters that Unicode does not split into a plain letter and an accent."""
_COLUMNS = np.dtype(
    [
        ("stage", "u1"),  # zero for a visitor
        ("on_the_list", "?"),  # Under `inactivity`, whoever was raised stays on the at-risk list when they lapse.
        ("held_out", "?"),
        ("risk", "f8"),
        ("value", "f8"),
        ("value_at_risk", "f8"),
        ("value_a_month_ago", "f8"),  # only for subscribers, and only where `with_past` is asked for
        ("priority", "f8"),
        ("last_order", "i8"),
        ("days_silent", "f8"),
        ("days_left", "f8"),  # NaN where there is no deadline, so that those sort last
        ("renews_at", "i8"),
        ("alerted", "?"),
        ("involuntary", "?"),
        ("work", "u1"),
        *((f"{move}_at", "i8") for move in get_args(Move)),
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
    moved: Move | Literal[""] = ""
    """Only those to whom this happened in the last seven days."""
    cancelled: Literal["", "voluntary", "involuntary"] = ""
    """Only subscribers who cancelled in this way in the last 30 days."""
    renewal_week: int = 0
    """Only subscribers who renew in this one of the coming weeks, counted from 1."""
    campaign: str = ""
    """Only those who were contacted in this campaign."""
    holdout: bool = False
    """Whether to include the hold-out. It is never in a list that would give away a risk."""

    def query(self) -> str:
        given = {each.name: value for each in fields(self) if (value := getattr(self, each.name)) != each.default}
        if self.search:
            given["q"] = given.pop("search")
        return urlencode({"stage": self.stage, "work": self.work} | given)

    @property
    def has_holdout(self) -> bool:
        return self.holdout and self.stage in ("lapsed", "current", "all")


def live_rows(store: Store, context: Context, ids: list[str], *, with_reasons: bool) -> list[Row]:
    """Rows for these customers, in the order given."""

    def look(customers: Customers) -> list[Row]:
        now = latest_moments(customers.facts, context.clock)
        found = rows_of(customers, context, now, with_reasons=with_reasons) + rows_without_risk(customers, context, now)
        add_people(found, customers, store.notes.read(ids), context, work_time(context.clock, wall_clock()))
        return found

    rows = {row.customer_id: row for row in read(store, ids, context, look)} if ids else {}
    return [rows[customer] for customer in ids if customer in rows]


class Worklist:
    """The customers on a stage's list, as columns. With `search`, only those who match it are read."""

    def __init__(
        self, store: Store, context: Context, stage: ListedStage, search: str = "", *, with_past: bool = False
    ) -> None:
        self._context = context
        self._work_time = work_time(context.clock, wall_clock())
        self.ids: list[str] = []
        self.members: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        """The places of the customers who have each value of each segment field, and of the field `owner`."""
        self._campaigns: defaultdict[str, list[int]] = defaultdict(list)
        self._owners: dict[str, str] = {}
        """The one spelling under which each owner is listed."""
        if stage in _INDEXED:
            ids = list(
                dict.fromkeys(customer for each in _INDEXED[stage] for customer, _ in store.lists.by_spend(each))
            )
        else:
            ids = store.customers.ids()
        words = _searchable(search).split()
        parts = [np.zeros(0, _COLUMNS)]
        for start in range(0, len(ids), PAGE):
            page = ids[start : start + PAGE]
            if words:
                notes = store.notes.read(page)
                page = [customer for customer in page if _has_words(customer, notes, words)]
            if page:
                page, columns = read(
                    store, page, context, lambda found: (found.ids, _columns_of(found, context, with_past))
                )
                listed = _in_stage(columns, stage)
                page = list(compress(page, listed))
                parts.append(columns[listed])
                self._add_people(page, parts[-1], store.notes.read(page))
        self.columns = np.concatenate(parts)

    def _add_people(self, ids: list[str], columns: Structs, notes: Mapping[str, list[Note]]) -> None:
        definition = self._context.policy.definition
        for place, customer in enumerate(ids):
            if not (theirs := notes.get(customer)):
                continue
            for note in theirs:
                if note.kind != "detail" or not note.value:
                    continue
                if note.name == "owner":
                    owner = self._owners.setdefault(owner_key(note.value), note.value)
                    self.members["owner", owner].append(len(self.ids) + place)
                elif note.name not in NOT_SEGMENTS:
                    self.members[note.name, note.value].append(len(self.ids) + place)
            if theirs[-1].kind != "detail":
                case_starts = definition.case_starts(int(columns["last_order"][place]), self._work_time)
                columns["work"][place] = WORK_STATES.index(work_state(theirs, case_starts, self._work_time))
                for note in contacts_in(theirs):
                    columns["contacted_at"][place] = note.time
                    self._campaigns[note.name or NO_CAMPAIGN].append(len(self.ids) + place)
            if definition.renews_by_itself and columns["stage"][place] == LAPSED:
                columns["involuntary"][place] = cancel_reason(theirs, columns["lapsed_at"][place]) == INVOLUNTARY
        self.ids += ids

    @property
    def choices(self) -> dict[str, list[str]]:
        """The values that each segment field, and `owner`, has among these customers."""
        choices: dict[str, list[str]] = {}
        for field, value in sorted(self.members):
            choices.setdefault(field, []).append(value)
        return choices

    def select(self, filters: Filters) -> "Matches":
        matching = self.matching(filters)
        counts = np.bincount(self.columns["work"][matching], minlength=len(WORK_STATES)).tolist()
        if filters.work != "all":
            matching &= self.columns["work"] == WORK_STATES.index(filters.work)
        ids = list(compress(self.ids, matching))
        rows = self.columns[matching]
        keys = {"priority": -rows["priority"], "risk": -rows["risk"], "days_left": rows["days_left"]}
        order = np.lexsort(
            (np.array(ids, object), -rows["value"], -rows["value_at_risk"], keys.get(filters.sort, rows["work"] * 0))
        )
        by_work = Counter(dict(zip(WORK_STATES, counts, strict=True)))
        workable = list(compress(ids, ~rows["held_out"]))
        return Matches([ids[place] for place in order.tolist()], _total(rows, filters), by_work, workable)

    def total(self, filters: Filters) -> Total:
        """The total of a list that is not filtered by the state of the work."""
        return _total(self.columns[self.matching(filters)], filters)

    def matching(self, filters: Filters) -> Mask:
        """Marks those who pass every filter but that on the state of the work."""
        columns = self.columns
        clock = self._context.clock
        matching = _in_stage(columns, filters.stage) & (columns["value_at_risk"] >= filters.min_value)
        matching &= columns["risk"] >= filters.min_risk
        if not filters.has_holdout:
            matching &= ~columns["held_out"]
        if filters.max_days is not None:
            matching &= columns["days_silent"] <= filters.max_days
        if filters.alerted:
            matching &= columns["alerted"] == (filters.alerted == "yes")
        if filters.moved:
            now = self._work_time if filters.moved == "contacted" else clock
            matching &= columns[f"{filters.moved}_at"] > now - WEEK
        if filters.cancelled:
            matching &= (columns["lapsed_at"] > clock - MONTH) & (
                columns["involuntary"] == (filters.cancelled == "involuntary")
            )
        if filters.renewal_week:
            matching &= (columns["renews_at"] - clock) // WEEK == filters.renewal_week - 1
        if filters.owner == NO_OWNER:
            matching &= ~self.marking(
                [each for name in self.choices.get("owner", ()) for each in self.members["owner", name]]
            )
        elif filters.owner:
            matching &= self.marking(self.members.get(("owner", self._owners.get(owner_key(filters.owner), "")), []))
        if filters.segment:
            matching &= self.marking(
                next((each for key, each in self.members.items() if "=".join(key) == filters.segment), [])
            )
        if filters.campaign:
            matching &= self.marking(self._campaigns.get(filters.campaign, []))
        return matching

    def marking(self, places: list[int]) -> Mask:
        marked = np.zeros(len(self.ids), np.bool_)
        marked[places] = True
        return marked


@dataclass(frozen=True)
class Matches:
    ids: list[str]
    total: Total
    by_work: Counter[WorkState]
    """How many customers are in each state of work, among those who match all the other filters."""
    workable: list[str]
    """Those whom the team may act on, which is all but the hold-out."""

    def in_chunks(self) -> Iterator[list[str]]:
        return (self.ids[start : start + RECORDS_AT_ONCE] for start in range(0, len(self.ids), RECORDS_AT_ONCE))


def _in_stage(columns: Structs, name: ListedStage) -> Mask:
    if name == "at_risk":
        return np.array(columns["on_the_list"])
    several = {"in_danger": (SLIPPING, AT_RISK), "current": range(NEW, LAPSED), "all": range(NEW, LAPSED + 1)}
    return np.isin(columns["stage"], several.get(name) or [code for code, each in STAGE_NAMES.items() if each == name])


def _total(rows: Structs, filters: Filters) -> Total:
    value, at_risk = (round(float(rows[name].sum()), 2) for name in ("value", "value_at_risk"))
    return Total(len(rows), value, at_risk, filters.query())


def _columns_of(customers: Customers, context: Context, with_past: bool) -> Structs:
    """A risk is the last step of the model on the state that the worker stored, so no history is gone through again."""
    policy = context.policy
    definition = policy.definition
    facts = customers.facts
    status = customers.status
    everyone = np.arange(len(customers))
    now = latest_moments(facts, context.clock)
    columns = np.zeros(len(customers), _COLUMNS)
    columns["held_out"] = hidden = policy.hidden(customers.ids, status)
    snapshot = customers.snapshot(context.require_model(), everyone, now)
    risk = snapshot.risk(now) * (snapshot.scored & ~hidden)
    stages = policy.stages(status, snapshot.facts, risk, now) * has_joined(facts)
    # The worker's list says who is slipping, so that it makes no difference whether everyone is read or only that list.
    keeping = (stages == ACTIVE) | (stages == SLIPPING)
    columns["stage"] = np.where(
        keeping, np.where(customers.tracking["listed_as"] == SLIPPING, SLIPPING, ACTIVE), stages
    )
    columns["on_the_list"] = policy.on_the_list(status, facts, now) & (customers.tracking["listed_as"] == AT_RISK)
    columns["risk"] = risk.round(6)
    columns["value"] = worth(customers, definition).round(2)
    columns["value_at_risk"] = (columns["risk"] * columns["value"]).round(2)
    columns["priority"] = policy.priorities(facts, risk, now).round(2)
    columns["last_order"] = facts["last_order"]
    columns["days_silent"] = np.maximum(now - facts["last_order"], 0) // DAY * (facts["orders"] > 0)
    columns["days_left"] = np.array(days_left(definition, facts, now), np.float64)
    columns["renews_at"] = definition.next_renewals(facts, now)
    columns["alerted"] = has_open_alert(status) & ~hidden
    columns["at_risk_at"] = at_risk_since(status) * ~hidden
    columns["joined_at"] = customers.summary["joined_at"]
    gone_at = np.where(is_cancelled(facts), facts["last_cancel"], definition.lapses_at(facts))
    columns["lapsed_at"] = gone_at * (stages == LAPSED)
    warned_at = status["raised_at"] if definition.renews_by_itself else status["last_order"]
    return_day = first_order_day_after(facts, warned_at) * ((warned_at != NEVER) & (stages != LAPSED) & ~hidden)
    columns["came_back_at"] = np.where(return_day == facts["last_order"] // DAY, facts["last_order"], return_day * DAY)
    if with_past:
        then = facts_of(customers.windows(everyone).before(np.full(len(everyone), context.clock - MONTH)))
        columns["value_a_month_ago"] = definition.usual_spend(then).round(2)
    return columns


def _searchable(text: str) -> str:
    """The text without its case or accents."""
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold()).translate(_PLAIN_LETTERS)
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _has_words(customer: str, notes: Mapping[str, list[Note]], words: list[str]) -> bool:
    text = _searchable(" ".join([customer, *(note.value for note in notes.get(customer, ()) if note.kind == "detail")]))
    return all(word in text for word in words)

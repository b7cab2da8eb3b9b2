"""The customer table, and the questions that are asked of it. Every total on every page is a sum over one list."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_core.alerts.scores import AT_RISK, LAPSED, NEW, SLIPPING, STAGE_NAMES
from churn_core.arrays import Ints, Mask
from churn_core.monitor.customers import Context, Customers
from churn_core.people import WorkState, name_key, usual_spellings, work_time
from churn_core.times import MINUTE, WEEK
from churn_io.clock import wall_clock
from churn_io.customers.people import read_people
from churn_io.customers.transaction import read
from churn_io.store import Store
from churn_io.store.figures import Total
from churn_io.store.keys import SHARDS
from churn_io.table.building import SEPARATOR, read_columns
from churn_io.table.filters import MONTH, NO_OWNER, WORK_STATES, Filters, ListedStage, search_patterns
from churn_io.table.rows import Row, latest_moments, rows_of

SCORED_EVERY = 15 * MINUTE
ROWS_AT_ONCE = 1000
REPLACED = 0
"""The stage of a row whose customer has been read again. It is on no list."""

_STAGES: dict[str, tuple[int, int]] = {name: (code, code) for code, name in STAGE_NAMES.items()}
_STAGES |= {"in_danger": (SLIPPING, AT_RISK), "current": (NEW, AT_RISK), "all": (NEW, LAPSED)}
"""The first and the last stage that each list holds."""
_FIRST_KEYS = {"priority": [("priority", "descending")], "risk": [("risk", "descending")], "value": []}
_FIRST_KEYS["days_left"] = [("days_left", "ascending")]
_FIRST_KEYS["expected_spend"] = [("expected_spend_365d", "descending")]
_LAST_KEYS = [("value_at_risk", "descending"), ("value", "descending"), ("id", "ascending")]


def at_last_mark(context: Context) -> Context:
    """The context just after the last quarter of an hour that the clock has passed, so that all tables agree."""
    return replace(context, clock=min(context.clock, context.clock // SCORED_EVERY * SCORED_EVERY + 1))


class Labels(NamedTuple):
    """A column in which a customer may have several labels, with an entry for each label of each customer."""

    rows: Ints
    codes: Ints
    names: pa.StringArray
    """What each code stands for."""


class CustomerTable:
    """A row for each customer, as columns. It never changes, so any thread may ask it anything."""

    def __init__(self, store: Store, context: Context, columns: pa.Table) -> None:
        self._store = store
        self.context = context
        self.columns = columns
        self._arrays: dict[str, Any] = {}
        self._labels: dict[str, Labels] = {}

    @staticmethod
    def scan(store: Store, context: Context) -> "CustomerTable":
        context = at_last_mark(context)
        shards = [read_columns(store, context, store.customers.ids(shard)) for shard in range(SHARDS)]
        return CustomerTable(store, context, pa.concat_tables(shards))

    def __getitem__(self, name: str) -> Any:
        if name not in self._arrays:
            self._arrays[name] = self.columns[name].to_numpy()
        return self._arrays[name]

    def labels(self, name: str) -> Labels:
        if name not in self._labels:
            column = self.columns[name]
            flat = pc.list_flatten(column).combine_chunks()
            self._labels[name] = Labels(
                pc.list_parent_indices(column).to_numpy(), flat.indices.to_numpy(), flat.dictionary
            )
        return self._labels[name]

    def in_one_spelling(self, name: str) -> Labels:
        """The labels of a column of names that people typed. All the spellings of a name have one code."""
        rows, codes, names = self.labels(name)
        usual = usual_spellings(typed := names.to_pylist())
        merged = pa.array([usual[name_key(each)] for each in typed], pa.string()).dictionary_encode()
        return Labels(rows, merged.indices.to_numpy()[codes], merged.dictionary)

    def ids(self, rows: Ints) -> list[str]:
        ids: list[str] = self.columns["id"].take(rows).to_pylist()
        return ids

    # Lists.

    def select(self, filters: Filters) -> "Matches":
        rows = np.flatnonzero(self.matching(filters))
        stands = self._from("work_until", self._work_time + 1)
        work = np.where(stands, self["work"], WORK_STATES.index("open"))[rows]
        by_work = dict(zip(WORK_STATES, np.bincount(work, minlength=len(WORK_STATES)).tolist(), strict=True))
        if filters.work != "all":
            rows = rows[work == WORK_STATES.index(filters.work)]
        return Matches(self, filters, rows, by_work)

    def total(self, filters: Filters, rows: Ints | None = None) -> Total:
        """The total of a list's `rows`. They need not be given for a list that ignores the state of the work."""
        rows = np.flatnonzero(self.matching(filters)) if rows is None else rows
        value, at_risk = (round(float(self[name][rows].sum()), 2) for name in ("value", "value_at_risk"))
        return Total(len(rows), value, at_risk, filters.query())

    def in_stage(self, name: ListedStage) -> Mask:
        first, last = _STAGES["all" if name == "at_risk" else name]
        listed: Mask = (self["stage"] >= first) & (self["stage"] <= last)
        return listed & self["on_the_list"] if name == "at_risk" else listed

    def matching(self, filters: Filters) -> Mask:
        """Marks those who pass every filter but that on the state of the work."""
        clock = self.context.clock
        matching = self.in_stage(filters.stage)
        if not filters.has_holdout:
            matching &= ~self["held_out"]
        if filters.min_value:
            matching &= self["value_at_risk"] >= filters.min_value
        if filters.min_risk:
            matching &= self._from("risk", filters.min_risk)
        if filters.max_days is not None:
            matching &= ~self._from("days_silent", filters.max_days + 1)
        if filters.first_time:
            matching &= self["first_time"]
        if filters.alerted:
            matching &= self["alerted"] == (filters.alerted == "yes")
        if filters.paid:
            matching &= self["unpaid"] == (filters.paid == "no")
        if filters.moved == "contacted":
            matching &= self.marking(self.labels("campaigns").rows[self.contact_times > self._work_time - WEEK])
        elif filters.moved:
            matching &= self._from(f"{filters.moved}_at", clock - WEEK + 1)
        if filters.cancelled:
            matching &= self._from("lapsed_at", clock - MONTH + 1) & (
                self["involuntary"] == (filters.cancelled == "involuntary")
            )
        if filters.renewal_week:
            week_ends = clock + filters.renewal_week * WEEK
            matching &= self._from("renews_at", week_ends - WEEK) & ~self._from("renews_at", week_ends)
        if filters.owner:
            matching &= self._owned_by(filters.owner)
        if filters.segment:
            spelt = pc.replace_substring(self.labels("segments").names, SEPARATOR, "=", max_replacements=1)
            matching &= self._with_label("segments", pc.equal(spelt, filters.segment))
        if filters.campaign:
            matching &= self._named("campaigns", filters.campaign)
        if filters.lost_reason:
            matching &= self._named("lost_reasons", filters.lost_reason)
        if filters.consent:
            agreed = self.columns["consent"].fill_null(filters.consent != "yes").to_numpy()
            matching &= agreed == (filters.consent != "no")
        for pattern in search_patterns(filters.search):
            # A regular expression finds a plain word several times as fast as `match_substring` does.
            if np.count_nonzero(matching) > len(matching) // 2:
                matching &= pc.match_substring_regex(self.columns["words"], pattern).to_numpy()
            else:
                matching[matching] = pc.match_substring_regex(self.columns["words"].filter(matching), pattern)
        return matching

    def _from(self, name: str, least: float) -> Mask:
        """Marks the rows whose value is at least this. Unlike `self[name]`, it makes no copy of the column."""
        marked: Mask = pc.greater_equal(self.columns[name], least).to_numpy()
        return marked

    def among(self, ids: list[str]) -> Mask:
        named: Mask = pc.is_in(self.columns["id"], pa.array(ids, pa.string())).to_numpy()
        return named & self.in_stage("all")

    def _named(self, column: str, name: str) -> Mask:
        labels = self.in_one_spelling(column)
        wanted = np.array([name_key(each) == name_key(name) for each in labels.names.to_pylist()], np.bool_)
        return self.marking(labels.rows[wanted[labels.codes]])

    def labelled(self, column: str, name: str) -> Mask:
        return self._with_label(column, pc.equal(self.labels(column).names, name)) & self.in_stage("all")

    def rows(self, chosen: Ints, *, with_reasons: bool = True) -> list[Row]:
        """These rows in full, in the order given. Each is spelt out for the moment at which the table has it."""
        as_of = dict(zip(self.ids(chosen), self.columns["as_of"].take(chosen).to_pylist(), strict=True))

        def look(customers: Customers) -> list[Row]:
            at = latest_moments(customers.facts, np.array([as_of[customer] for customer in customers.ids]))
            return rows_of(customers, self.context, at, read_people(self._store, as_of), with_reasons=with_reasons)

        found = {row.customer_id: row for row in read(self._store, list(as_of), self.context, look)} if as_of else {}
        return [found[customer] for customer in as_of if customer in found]

    # Owners, segments and campaigns.

    @cached_property
    def contact_times(self) -> Ints:
        """The time of each entry of `labels("campaigns")`."""
        times: Ints = pc.list_flatten(self.columns["contact_times"]).to_numpy()
        return times

    def segment_counts(self, *marks: Mask, most_values: int) -> dict[str, dict[str, Ints]]:
        """For each value of each segment field, and of `owner`: how many of its customers each of `marks` marks.

        A value that the first mask does not reach is left out, and so is a field with over `most_values` values.
        """
        rows, codes, names = self.labels("segments")
        counts = np.stack([np.bincount(codes[each[rows]], minlength=len(names)) for each in marks], 1)
        found = np.flatnonzero(counts[:, 0])
        pairs = pc.split_pattern(names.take(found), SEPARATOR, max_splits=1)
        fields = pc.list_element(pairs, 0).dictionary_encode().indices.to_numpy()
        few = np.bincount(fields)[fields] <= most_values
        sums: dict[str, dict[str, Ints]] = {}
        for (field, value), code in sorted(zip(pairs.filter(few).to_pylist(), found[few].tolist(), strict=True)):
            value = self.spelling_of(value) if field == "owner" else value
            sums.setdefault(field, {})[value] = counts[code] + sums.get(field, {}).get(value, 0)
        return sums

    def segment_fields(self, stage: ListedStage) -> list[str]:
        """The segment fields that anybody on a stage's list has."""
        rows, codes, names = self.labels("segments")
        pairs = pc.split_pattern(names.take(np.unique(codes[self.in_stage(stage)[rows]])), SEPARATOR, max_splits=1)
        return sorted(set(pc.list_element(pairs, 0).unique().to_pylist()) - {"owner"})

    def spelling_of(self, owner: str) -> str:
        """The one spelling under which an owner is listed."""
        return self._spellings.get(name_key(owner), " ".join(owner.split()))

    @cached_property
    def _owners(self) -> dict[int, str]:
        """The owners' names as they are stored, by their codes among the segments."""
        names = self.labels("segments").names
        codes = pc.indices_nonzero(pc.starts_with(names, prefix := "owner" + SEPARATOR))
        return {
            code: name.removeprefix(prefix)
            for code, name in zip(codes.to_pylist(), names.take(codes).to_pylist(), strict=True)
        }

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return usual_spellings(self._owners.values())

    def _owned_by(self, owner: str) -> Mask:
        wanted = np.zeros(len(self.labels("segments").names), np.bool_)
        wanted[
            [code for code, name in self._owners.items() if owner == NO_OWNER or name_key(name) == name_key(owner)]
        ] = True
        owned = self._with_label("segments", wanted)
        return ~owned if owner == NO_OWNER else owned

    def _with_label(self, column: str, wanted: Any) -> Mask:
        """Marks those who have any of the labels that `wanted` marks among the column's names."""
        labels = self.labels(column)
        return self.marking(labels.rows[np.asarray(wanted)[labels.codes]])

    def marking(self, rows: Ints) -> Mask:
        marked = np.zeros(len(self.columns), np.bool_)
        marked[rows] = True
        return marked

    @property
    def _work_time(self) -> int:
        return work_time(self.context.clock, wall_clock())


@dataclass(frozen=True)
class Matches:
    table: CustomerTable
    filters: Filters
    rows: Ints
    by_work: dict[WorkState, int]
    """How many customers are in each state of work, among those who match all the other filters."""

    @property
    def total(self) -> Total:
        return self.table.total(self.filters, self.rows)

    def expected_spend(self, days: int) -> float | None:
        """None if the model has no forecast. The hold-out is left out, as a short list would give its risks away."""
        if not self.table.context.require_model().card.forecast:
            return None
        rows = self.rows[~self.table["held_out"][self.rows]]
        return round(float(self.table[f"expected_spend_{days}d"][rows].sum(dtype=np.float64)), 2)

    def first(self, count: int | None = None) -> Ints:
        """The first so many rows in the list's order, or all of them."""
        # Nothing is left to keep of someone who has lapsed, so their priority is what they may yet spend.
        is_win_back = (self.filters.stage, self.filters.sort) == ("lapsed", "priority")
        keys = _FIRST_KEYS["expected_spend" if is_win_back else self.filters.sort] + _LAST_KEYS
        rows = self.rows
        # Only those who can be among the first are sorted. A key on which everybody ties passes the choice to the next.
        for name, direction in keys[:-1]:
            if count and len(rows) > count:
                values = np.nan_to_num(self.table[name][rows] * (-1 if direction == "descending" else 1), nan=np.inf)
                rows = rows[values <= np.partition(values, count - 1)[count - 1]]
                if values.min() < values.max():
                    break
        candidates = self.table.columns.select([name for name, _ in keys]).take(rows)
        ordered: Ints = rows[pc.sort_indices(candidates, keys).to_numpy()[:count]]
        return ordered

    def in_chunks(self) -> Iterator[list[Row]]:
        ordered = self.first()
        return (
            self.table.rows(ordered[start : start + ROWS_AT_ONCE]) for start in range(0, len(ordered), ROWS_AT_ONCE)
        )

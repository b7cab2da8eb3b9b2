"""Recording each day's figures, so that the overview shows the past as it was, and never simulates it again."""

from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from churn_core.alerts.policy import RECOVERY
from churn_core.alerts.scores import AT_RISK, STAGE_NAMES
from churn_core.arrays import Floats
from churn_core.events.facts import has_joined
from churn_core.monitor.customers import Context, Customers
from churn_core.monitor.replay import customers_at
from churn_core.times import DAY, WEEK, format_date, format_iso
from churn_io.clock import wall_clock
from churn_io.customers.transaction import in_pages, read
from churn_io.store import Store
from churn_io.store.figures import Total, Week
from churn_io.table.rows import columns_of
from churn_io.table.table import CustomerTable
from churn_io.table.trends import WEEKS, count_today, policy_mark, weeks_until
from trainer.history.imports import Imports

ESTIMATE_SAMPLE = 30_000
"""In a larger shop, the weeks before it was monitored are scaled up from a sample of this size."""


def record_figures(
    store: Store, context: Context, *, history_changed: bool = False, imports: Imports | None = None
) -> None:
    """Record today's figures. Earlier weeks that have none are estimated at first, and again if the history changes.

    Give `imports` where another process may be in the middle of one.
    """
    if not context.monitoring:
        return
    days = store.figures.days()
    oldest = format_date(context.clock - (WEEKS + 1) * WEEK)
    outdated = [date for date, day in days.items() if date < oldest or (day.estimated and history_changed)]
    store.figures.drop(outdated)
    today = count_today(CustomerTable.scan(store, context))
    if history_changed or not days:
        known = weeks_until(today, (day for date, day in days.items() if date not in outdated))
        store.figures.put({day.end[:10]: day for day in _estimates(store, context) if day.end[:10] < known[0].end[:10]})
    is_loading = imports and any(entry.is_partly_in_redis for entry in imports.listed())
    if today.end[:10] in days and (is_loading or store.offsets.read().feed // DAY > context.clock // DAY):
        # Later days' orders are in, and the clock has yet to follow them. They must not change this day's figures.
        return
    today.recorded_at = wall_clock()
    today.changes = []
    for total in (*today.stages.values(), *today.moves.values()):
        total.query = ""
    store.figures.put({today.end[:10]: today})


def drop_figures_since(store: Store, wall_time: int) -> None:
    """Drop the estimates and what was recorded from this moment on, which all counted an import that is undone."""
    store.figures.drop(
        [date for date, day in store.figures.days().items() if day.estimated or day.recorded_at >= wall_time]
    )


def _estimates(store: Store, context: Context) -> list[Week]:
    ids, scale = store.customers.sample_of_all(ESTIMATE_SAMPLE)
    ends = range(context.clock - (WEEKS - 1) * WEEK, context.clock, WEEK)
    sums = np.zeros((len(ends), len(STAGE_NAMES), 3))
    for page in in_pages(ids):
        sums += scale * read(store, page, context, partial(_replayed, context, ends))
    version = context.require_model().card.version
    weeks = []
    for end, week in zip(ends, sums.round(2).tolist(), strict=True):
        totals = (Total(round(customers), value, at_risk) for customers, value, at_risk in week)
        stages = dict(zip(STAGE_NAMES.values(), totals, strict=True))
        weeks.append(Week(format_iso(end), stages, version, policy_mark(context), estimated=True))
    return [week for week in weeks if any(total.customers for total in week.stages.values())]


def _replayed(context: Context, ends: range, customers: Customers) -> Floats:
    """For each week and stage: how many of these customers today's model would have put there, and their two values."""
    policy = context.policy
    chosen = np.flatnonzero(has_joined(customers.facts) & ~policy.hidden(customers.ids, customers.status))
    log = customers.windows(chosen).as_log([customers.ids[index] for index in chosen.tolist()])
    no_holdout = replace(
        context, choices=msgspec.structs.replace(context.choices, holdout_share=0.0), dormant_after=None
    )
    was_at_risk = np.zeros(len(chosen), np.bool_)
    last_order = np.zeros(len(chosen), np.int64)
    sums = []
    for end in ends:
        then = customers_at(log, no_holdout, end)
        now = np.full(len(chosen), end)
        snapshot = then.snapshot(context.require_model(), np.arange(len(chosen)), now)
        risk = snapshot.risk(now) * snapshot.scored
        # Whoever has been raised stays at risk until they order, or their risk falls well below the threshold.
        not_ordered = (then.facts["last_order"] == last_order) | policy.definition.renews_by_itself
        then.status["at_risk"] |= was_at_risk & not_ordered & (risk >= RECOVERY * policy.thresholds(then.facts))
        was_at_risk = then.status["at_risk"]
        last_order = then.facts["last_order"]
        columns = columns_of(then, no_holdout, end).columns
        members = {stage: columns["stage"] == stage for stage in STAGE_NAMES} | {AT_RISK: columns["on_the_list"]}
        sums.append(
            [(each.sum(), columns["value"] @ each, columns["value_at_risk"] @ each) for each in members.values()]
        )
    return np.array(sums)

"""What new events do to a customer's window, facts and state."""

import numpy as np

from churn_core.arrays import Ints, put
from churn_core.events.facts import FACTS, add_rows
from churn_core.events.log import EventLog
from churn_core.events.window import Windows, splice
from churn_core.events.window_summary import summarise, try_append
from churn_core.model.scoring import Model
from churn_core.monitor.customers import Customers
from churn_core.times import NEVER

MOST_STEPS = 64
"""A window that must be recomputed from its start is left stale if it is longer, until someone needs its risk."""


def ingest(customers: Customers, events: EventLog, model: Model | None) -> Ints:
    """Gives the time of each customer's newest arrival; NEVER where nothing changed their window."""
    if (erased_before := customers.tracking["erased_before"]).any():
        events = events.where(events.rows["time"] >= erased_before[events.owners])
    arrivals = Windows.sorting(events.owners, events.rows, len(customers))
    new, restarted = _extend_windows(customers, arrivals), customers.rewritten | ~customers.exists
    touched = new.lengths > 0
    customers.new_rows = new
    customers.changed |= touched

    put(customers.facts, np.flatnonzero(customers.rewritten), np.zeros(1, FACTS))
    before = customers.facts.copy()
    add_rows(customers.facts, new)

    if model is not None:
        restarting = restarted & (new.joined_at != NEVER) & (new.lengths <= MOST_STEPS)
        customers.states[restarting] = model.blank(1)
        customers.fresh = np.where(restarted, restarting, customers.fresh)
        if not customers.fresh[touched].all():
            new = new.take(np.arange(len(new)), new.lengths * customers.fresh)
        model.step(customers.states, before, new)
    return np.where(touched, np.append(arrivals.rows["time"], NEVER)[arrivals.bounds[1:] - 1], NEVER)


def _extend_windows(customers: Customers, arrivals: Windows) -> Windows:
    """The rows to store. Only those whose arrivals need a rule have their windows read."""
    summary = customers.summary
    appended, kept = try_append(arrivals.rows, arrivals.bounds, customers.facts["last_row"].copy(), summary)
    arrivals = arrivals if kept.all() else arrivals.where(kept)
    simple, others = np.flatnonzero(appended), np.flatnonzero(~appended)
    if not len(others):
        return Windows(arrivals.rows, arrivals.bounds, summary["joined_at"].copy())
    merged, intact = customers.read_stored(others).merge(arrivals.take(others))
    summarise(merged.rows, merged.bounds, merged.joined_at, others, summary)
    customers.rewritten[others] = intact < 0
    parts = (simple, arrivals.take(simple), 0), (others, merged, np.maximum(intact, 0))
    return splice(len(arrivals), summary["joined_at"].copy(), *parts)

"""The spread of risk in a random sample of active customers, and how far it has moved since training."""

import numpy as np

from churn_core.arrays import Floats
from churn_core.monitor.context import Context
from churn_core.monitor.customers import Customers
from churn_io.monitor.transaction import read
from churn_io.store import Store

SAMPLE = 1024
FEWEST = 100
"""With fewer, the drift would be mostly noise."""


def sample_risks(store: Store, context: Context) -> Floats:
    model, clock = context.require_model(), context.clock

    def look(customers: Customers) -> Floats:
        active = np.flatnonzero(model.definition.can_be_kept(customers.facts, clock))
        return customers.snapshot(model, active, np.full(len(active), clock)).risk(clock)

    return read(store, store.customers.sample(SAMPLE), context, look)


def drift(risks: Floats, percentiles: list[float]) -> float:
    """The population stability index, over the deciles of risk at the end of training."""
    if len(risks) < FEWEST or not percentiles:
        return np.nan
    edges = np.unique(percentiles[9::10])
    then, now = (
        np.bincount(np.searchsorted(edges, each), minlength=len(edges) + 1) + 0.5 for each in (percentiles, risks)
    )
    then, now = then / then.sum(), now / now.sum()
    return float(((now - then) * np.log(now / then)).sum())

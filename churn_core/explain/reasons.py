"""Reasons: each fact is changed or removed, and the customer is scored again.

Attention says what the network looked at, not what moved the risk, so it is given beside the reasons.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from churn_core.alerts.alert import Attended, Reason
from churn_core.arrays import Floats, Ints
from churn_core.events.rows import type_code, value_code
from churn_core.events.window import Windows
from churn_core.explain.counterfactuals import counterfactuals
from churn_core.model.scoring import Model
from churn_core.model.snapshot import Snapshot
from churn_core.times import format_times

MOST_SHOWN = 3
"""Of reasons, and of attended events."""
LEAST_EFFECT = 0.005


class Explanation(NamedTuple):
    reasons: list[Reason]
    attention: list[Attended]


class _Change(NamedTuple):
    fact: str
    customers: Ints
    risk: Floats
    describe: Callable[[int], str]


def explain(snapshot: Snapshot, windows: Windows, now: Ints) -> list[Explanation]:
    """One for each window, given its snapshot as of `now`. All of them are scored together, fact by fact."""
    windows = windows.where(~windows.rows["ignored"] & (windows.rows["time"] < now[windows.owners]))
    risk = snapshot.risk(now)
    changes = [*_histories(snapshot, windows, now), *_traits(snapshot, now)]
    effects, places = np.full((len(now), len(changes)), -np.inf), np.zeros((len(now), len(changes)), np.int64)
    for column, change in enumerate(changes):
        effects[change.customers, column] = risk[change.customers] - change.risk
        places[change.customers, column] = np.arange(len(change.customers))
    reasons = [
        [
            Reason(changes[column].fact, changes[column].describe(place[column]), round(effect[column], 4))
            for rank, column in enumerate(columns)
            if rank == 0 or effect[column] >= LEAST_EFFECT
        ]
        for columns, effect, place in zip(
            np.argsort(-effects, 1)[:, :MOST_SHOWN].tolist(), effects.tolist(), places.tolist(), strict=True
        )
    ]
    return list(map(Explanation, reasons, _most_attended(snapshot.model, windows)))


def _traits(snapshot: Snapshot, now: Ints) -> Iterator[_Change]:
    model = snapshot.model
    for column, trait in enumerate(model.card.vocabulary.traits, len(model.features.rates)):
        names = {value_code(category): category for category in trait.categories}
        values = snapshot.states[:, column]
        customers = np.flatnonzero(np.isin(values, list(names)) if names else ~np.isnan(values))
        states, texts = snapshot.states[customers], [names.get(v, f"{v:g}") for v in values[customers].tolist()]
        states[:, column] = trait.usual
        risk = Snapshot(model, snapshot.facts.take(customers), states).risk(now[customers])
        yield _Change(trait.name, customers, risk, [f"Their {trait.name} is {text}." for text in texts].__getitem__)


def _histories(snapshot: Snapshot, windows: Windows, now: Ints) -> Iterator[_Change]:
    changes = [c for c in counterfactuals(snapshot.model.card, windows, snapshot.facts, now) if len(c.customers)]
    if changes:
        changed = Snapshot.of(snapshot.model, Windows.join([change.windows for change in changes]))
        risks = changed.risk(np.concatenate([now[c.customers] if c.at is None else c.at for c in changes]))
        for change, risk in zip(changes, np.split(risks, np.cumsum([len(c.customers) for c in changes])), strict=False):
            yield _Change(change.fact, change.customers, risk, change.describe)


def _most_attended(model: Model, windows: Windows) -> list[list[Attended]]:
    weights, owners = model.attention(windows), windows.owners
    order = np.lexsort((-weights, owners))
    top = order[(np.arange(len(order)) - windows.bounds[owners] < MOST_SHOWN) & (weights[order] > 0)]
    names = {type_code(name): name for name in model.card.vocabulary.types}
    attended: list[list[Attended]] = [[] for _ in range(len(windows))]
    rows = zip(format_times(windows.rows["time"][top]), windows.rows["name"][top].tolist(), strict=True)
    for owner, (at, name), weight in zip(owners[top].tolist(), rows, weights[top].tolist(), strict=True):
        attended[owner].append(Attended(names[name], at, round(weight, 4)))
    return attended

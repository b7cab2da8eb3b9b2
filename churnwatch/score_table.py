"""The score table: CSV, highest risk first."""

import csv
from collections.abc import Iterable
from typing import NamedTuple, TextIO

import numpy as np

from churn_core.errors import UserError
from churn_core.model.snapshot import Snapshot
from churn_core.times import DAY, NEVER, format_iso
from churn_io.monitor.live import LiveModel
from churn_io.monitor.transaction import read, read_all
from churn_io.settings import Settings
from churn_io.store import Store


class Score(NamedTuple):
    customer_id: str
    risk: float
    orders: int
    last_order_at: str
    days_since_last_order: int | None
    usual_spend: float
    value_at_risk: float


def scores_of(customers: list[str], snapshot: Snapshot, at: int) -> list[Score]:
    chosen = np.flatnonzero(snapshot.scored)
    facts = snapshot.facts[["orders", "last_order", "usual_spend"]][chosen].tolist()
    return [
        Score(
            customers[index],
            risk,
            orders,
            "" if last_order == NEVER else format_iso(last_order),
            None if last_order == NEVER else (at - last_order) // DAY,
            spend,
            risk * spend,
        )
        for index, risk, (orders, last_order, spend) in zip(
            chosen.tolist(), snapshot.risk(at, chosen).tolist(), facts, strict=True
        )
    ]


def as_text(cell: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running an id as a formula. Plain numbers need none."""
    risky = cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not cell[1:].isdecimal()
    return f"'{cell}" if risky else cell


def write_scores(scores: Iterable[Score], out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(Score._fields)
    writer.writerows(
        (as_text(customer), f"{risk:.6f}", *history, f"{spend:.2f}", f"{value:.2f}")
        for customer, risk, *history, spend, value in scores
    )


def riskiest_first(scores: list[Score]) -> list[Score]:
    return sorted(scores, key=lambda score: (-round(score.risk, 6), score.customer_id))


def stored_scores(store: Store, settings: Settings, at: int | None, *, at_risk: bool) -> list[Score]:
    context = LiveModel(store, settings).context()
    model = context.require_model()
    if at is None and context.clock == NEVER and store.customers.census(NEVER).customers:
        raise UserError("The stream clock has not started, as too few orders have been read. Give --at TIME.")
    moment = at or context.clock
    pages = read_all(store.customers, context)
    if at_risk:
        listed = list(dict.fromkeys(store.customers.by_value()))
        pages = (read(store.customers, listed[i : i + 5000], context) for i in range(0, len(listed), 5000))
    scores = []
    for records in pages:
        everyone = np.arange(len(records.customers))
        snapshot = records.snapshot(model, everyone, np.full(len(everyone), moment))
        scores += scores_of(records.customers, snapshot, moment)
    return scores

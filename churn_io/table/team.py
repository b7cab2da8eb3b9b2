"""Each owner's part of the work, and why customers were lost. Every count is that of a list."""

from dataclasses import replace

import msgspec
import numpy as np

from churn_io.store.figures import Total
from churn_io.table.filters import NO_OWNER, Filters
from churn_io.table.table import CustomerTable
from churn_io.table.trends import MOVES

MOST_OWNERS = 2000
MOST_REASONS = 50

LISTS = {
    "open": Filters(work="open"),
    "contacted": MOVES["Contacted"],
    "came_back": MOVES["Recovered"],
    "lost": Filters("all", work="lost"),
}


class OwnerWork(msgspec.Struct):
    owner: str | None
    """None for the customers who have no owner."""
    open: int
    """Those who are at risk, and still to do."""
    contacted: int
    came_back: int
    """Like `contacted`, this is for the last seven days."""
    lost: int
    """Those who are marked as lost, and have not ordered since."""

    def query(self, name: str) -> str:
        """The worklist's query for the customers behind one of the counts."""
        return replace(LISTS[name], owner=self.owner or NO_OWNER).query()


class LostReason(msgspec.Struct):
    reason: str | None
    total: Total


class Team(msgspec.Struct):
    """The hold-out is in none of these figures."""

    owners: list[OwnerWork]
    lost_reasons: list[LostReason]
    """With the largest value first."""


def read_team(table: CustomerTable) -> Team:
    marks = {name: table.marking(table.select(filters).rows) for name, filters in LISTS.items()}
    by_owner = table.segment_counts(table.in_stage("all"), *marks.values(), most_values=MOST_OWNERS).get("owner", {})
    owners = [OwnerWork(owner, *counts[1:].tolist()) for owner, counts in by_owner.items()]
    unowned = table.matching(Filters("all", owner=NO_OWNER))
    if unowned.any():
        owners.append(OwnerWork(None, *(int(np.count_nonzero(each & unowned)) for each in marks.values())))

    rows, codes, names = table.in_one_spelling("lost_reasons")
    rows, codes = rows[marks["lost"][rows]], codes[marks["lost"][rows]]
    values = np.bincount(codes, table["value"][rows])
    reasons = []
    for code in sorted(np.unique(codes).tolist(), key=lambda code: -values[code])[:MOST_REASONS]:
        filters = replace(LISTS["lost"], lost_reason=names[code].as_py())
        reasons.append(LostReason(filters.lost_reason.strip() or None, table.total(filters, rows[codes == code])))
    return Team(owners, reasons)

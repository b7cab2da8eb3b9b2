"""Read, change and commit customers' records, so that any process may touch any customer at any time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from churn_core.alerts.alert import Alert
from churn_core.arrays import Ints
from churn_core.monitor.records import Records
from churn_core.monitor.situation import Situation
from churn_core.store.customers import Advance, CustomerStore, Roster
from churn_core.store.keys import SHARDS

Change = Callable[[Records, Ints, Situation], None]
"""Changes records in place. It is also told which of the transaction's customers they are."""


@dataclass
class Receipt:
    alerts: list[Alert] = field(default_factory=list)
    conflicts: int = 0
    wave: bool = False
    posted: bool = False
    """Whether anything went into the outbox."""


def transact(
    store: CustomerStore,
    customers: list[str],
    situation: Situation,
    change: Change,
    advance: Advance | None = None,
) -> Receipt:
    receipt, pending = Receipt(), np.arange(len(customers))
    while True:
        # 1. Read the records.
        roster = Roster([customers[index] for index in pending.tolist()])
        records = unpack(roster.customers, store.load(roster), situation)
        # 2. Change them in memory.
        if len(pending):
            change(records, pending, situation)
        # 3. Commit each one whose revision still stands, with its timer, index entry and alerts.
        conflicted = store.commit(roster, records.writes(), situation.epoch, advance)
        receipt.alerts += [alert for index, alert in records.alerts if not conflicted[index]]
        receipt.posted |= bool(records.alerts or records.scores)
        receipt.wave |= records.wave
        receipt.conflicts += int(conflicted.sum())
        # 4. Go again for those that another process changed meanwhile.
        pending = pending[conflicted]
        if not len(pending):
            return receipt


def unpack(customers: list[str], stored: list[bytes | None], situation: Situation) -> Records:
    width = situation.model.state_width if situation.model else 0
    return Records.unpack(customers, stored, situation.epoch, width)


def read(store: CustomerStore, customers: list[str], situation: Situation) -> Records:
    return unpack(customers, store.load(Roster(customers)), situation)


def read_all(store: CustomerStore, situation: Situation) -> Iterator[Records]:
    """Every record once, some thousands at a time."""
    for shard in range(SHARDS):
        cursor, seen = 0, set[str]()
        while True:
            cursor, page = store.scan(shard, cursor, 5000)
            # A scan repeats entries when Redis resizes the hash meanwhile.
            customers = [customer for customer in page if customer not in seen]
            seen.update(customers)
            if customers:
                yield unpack(customers, [page[customer] for customer in customers], situation)
            if not cursor:
                break

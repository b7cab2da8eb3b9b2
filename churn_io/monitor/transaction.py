"""Read, change and commit customers' records, so that any process may touch any customer at any time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from churn_core.alerts.alert import Alert
from churn_core.arrays import Ints
from churn_core.monitor.context import Context
from churn_core.monitor.customers import Records
from churn_io.store.customers import Advance, CustomerStore, ShardedIds
from churn_io.store.keys import SHARDS

Change = Callable[[Records, Ints, Context], None]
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
    context: Context,
    change: Change,
    advance: Advance | None = None,
) -> Receipt:
    receipt, pending = Receipt(), np.arange(len(customers))
    while True:
        # 1. Read the records.
        sharded = ShardedIds([customers[index] for index in pending.tolist()])
        records = unpack(sharded.customers, store.load(sharded), context)
        # 2. Change them in memory.
        if len(pending):
            change(records, pending, context)
        # 3. Commit each one whose revision still stands, with its timer, index entry and alerts.
        conflicted = store.commit(sharded, records.writes(), context.epoch, advance)
        receipt.alerts += [alert for index, alert in records.alerts if not conflicted[index]]
        receipt.posted |= bool(records.alerts or records.scores)
        receipt.wave |= records.wave
        receipt.conflicts += int(conflicted.sum())
        # 4. Go again for those that another process changed meanwhile.
        pending = pending[conflicted]
        if not len(pending):
            return receipt


def unpack(customers: list[str], stored: list[bytes | None], context: Context) -> Records:
    width = context.model.state_width if context.model else 0
    return Records.unpack(customers, stored, context.epoch, width)


def read(store: CustomerStore, customers: list[str], context: Context) -> Records:
    return unpack(customers, store.load(ShardedIds(customers)), context)


def read_all(store: CustomerStore, context: Context) -> Iterator[Records]:
    """Every record once, some thousands at a time."""
    for shard in range(SHARDS):
        cursor, seen = 0, set[str]()
        while True:
            cursor, page = store.scan(shard, cursor, 5000)
            # A scan repeats entries when Redis resizes the hash meanwhile.
            customers = [customer for customer in page if customer not in seen]
            seen.update(customers)
            if customers:
                yield unpack(customers, [page[customer] for customer in customers], context)
            if not cursor:
                break

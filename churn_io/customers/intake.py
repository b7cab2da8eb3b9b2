"""Putting a log into Redis, with each person's events under the one id that is in use.

Any step may be repeated, and other processes may be merging the same people meanwhile. An old id's record goes only
after its rows have been committed under the new id, and only if it has not changed since they were read.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from churn_core.arrays import Ints, Structs
from churn_core.events.identity import Identities
from churn_core.events.log import EventLog
from churn_core.events.refunds import NO_CUSTOMER, with_refunds_placed
from churn_core.monitor.customers import Context
from churn_core.monitor.statuses import withdraw
from churn_core.times import NEVER
from churn_io.clock import wall_clock
from churn_io.customers.live import LiveModel, applying
from churn_io.customers.people import add_notes, identities_of
from churn_io.customers.records import Records
from churn_io.customers.transaction import Change, Receipt, read_records
from churn_io.store.offsets import Consumed


@dataclass
class _OldRecords:
    """What is stored under ids that are no longer in use."""

    events: EventLog = field(default_factory=EventLog.empty)
    revisions: dict[str, int] = field(default_factory=dict)
    erased_before: dict[str, int] = field(default_factory=dict)
    changed_since: bool = False

    @staticmethod
    def of(records: Records) -> "_OldRecords":
        customers, existing = records.customers, np.flatnonzero(records.customers.exists)
        ids, revisions = [customers.ids[index] for index in existing], records.revisions
        return _OldRecords(
            customers.windows(existing).as_log(ids),
            {customers.ids[index]: revisions[index] for index in existing},
            dict(zip(customers.ids, customers.tracking["erased_before"].tolist(), strict=True)),
        )


class Intake:
    """The log's links must have been stored already, by `people.link`."""

    def __init__(self, live: LiveModel) -> None:
        self._live, self._store = live, live.store
        self._any_aliases = True

    def apply(
        self,
        log: EventLog,
        context: Context | None = None,
        batch: Consumed | None = None,
        change_for: Callable[[EventLog], Change] = applying,
    ) -> Receipt:
        log, receipt = self._with_buyers(log), Receipt()
        ids = [*log.customers, *(note.customer for note in log.notes)]
        identities = self._identities(ids, look_again=bool(log.notes))
        while True:
            new_ids = identities.renames([*log.customers, *identities.groups])
            # 1. Read what the old ids have, and give it to the ids in use with the new events.
            old = read_records(self._store, list(new_ids), Context(), _OldRecords.of) if new_ids else _OldRecords()
            add_notes(self._store, log.notes, new_ids)
            events, heirs = _under_ids_in_use(log, old, new_ids), {new_ids[each] for each in old.revisions}
            change = partial(_inheriting, heirs, change_for(events)) if heirs else change_for(events)
            # 2. Withdraw the old ids, before the batch counts as applied.
            withdrawing = partial(self._withdraw, old, new_ids, context) if heirs else Receipt
            receipt.add(self._live.transact(events.customers, change, context, batch, withdrawing))
            # 3. Go again if one of them has changed meanwhile, or who is who has.
            before, identities = identities, self._identities(ids, look_again=True)
            if not old.changed_since and identities.groups == before.groups:
                return receipt

    def apply_waiting_refunds(self, context: Context) -> Receipt | None:
        """Those whose order has come since. None if no refund was due for another try."""
        refunds, now = self._store.refunds, wall_clock()
        if not (context.orders_indexed_from and len(waiting := refunds.due(now))):
            return None
        placed, unplaced = self._place(waiting["row"])
        receipt = self.apply(placed, context)
        refunds.remove(waiting[~unplaced])
        refunds.put_off(waiting[unplaced], now)
        return receipt

    def _identities(self, ids: list[str], *, look_again: bool) -> Identities:
        """A shop with no aliases pays for one count a batch."""
        if look_again:
            self._any_aliases = len(self._store.aliases) > 0
        return identities_of(self._store, ids) if self._any_aliases else Identities()

    def _with_buyers(self, log: EventLog) -> EventLog:
        """A refund that names only an order which is not known yet is left to wait for it."""
        log, refunds = with_refunds_placed(log)
        if not len(refunds):
            return log
        self._store.control.index_orders()
        placed, unplaced = self._place(refunds)
        self._store.refunds.add(refunds[unplaced], wall_clock())
        return EventLog.join([log, placed])

    def _place(self, refunds: Structs) -> tuple[EventLog, Structs]:
        buyers = [buyer or NO_CUSTOMER for buyer in self._store.refunds.buyers_of(refunds["order"])]
        unplaced = np.array([buyer == NO_CUSTOMER for buyer in buyers])
        each_alone = EventLog(buyers, np.arange(len(buyers)), refunds.copy()).of(np.flatnonzero(~unplaced))
        return EventLog.join([each_alone]), unplaced

    def _withdraw(self, old: _OldRecords, new_ids: dict[str, str], context: Context | None) -> Receipt:
        def change(records: Records, chosen: Ints, context: Context) -> None:
            customers = records.customers
            same = np.array([old.revisions[each] for each in customers.ids], np.uint64) == np.array(
                records.revisions, np.uint64
            )
            old.changed_since |= bool((~same & customers.exists).any())
            withdraw(customers, np.flatnonzero(same), new_ids, context)

        def index_again(records: Records, chosen: Ints, context: Context) -> None:
            records.unindexed[:], records.customers.changed[:] = True, records.customers.exists

        receipt = self._live.transact(list(old.revisions), change, context)
        # Where both ids lie in one shard, that took the orders out of the index.
        if self._store.control.read().upkeep.orders_indexed_from:
            self._live.transact(list({new_ids[each] for each in old.revisions}), index_again)
        return receipt


def _under_ids_in_use(log: EventLog, old: _OldRecords, new_ids: dict[str, str]) -> EventLog:
    if not new_ids:
        return log
    erased_before = np.array([old.erased_before.get(customer, NEVER) for customer in log.customers], np.int64)
    allowed = log.where(log.rows["time"] >= erased_before[log.owners])
    return EventLog.join([replace(allowed, notes=[]), old.events]).renamed(new_ids)


def _inheriting(heirs: set[str], change: Change, records: Records, chosen: Ints, context: Context) -> None:
    """An heir gets a new revision even with no new row, so that two processes cannot each withdraw the other's."""
    change(records, chosen, context)
    records.customers.changed |= np.array([customer in heirs for customer in records.customers.ids], np.bool_)

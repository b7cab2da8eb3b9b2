"""How a connected shop's records stand to the stored ones: whose ids they are, and which stored orders they supersede.

Nothing is removed. A superseded order gets a *retraction*, which says that it was cancelled at the moment it was
placed. So it never counts, and undoing the import that brought the retraction brings the order back.
"""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from churn_core.arrays import Ints, Mask, Structs
from churn_core.events.forgotten import address_in
from churn_core.events.identity import Identities
from churn_core.events.ids import usual_spelling
from churn_core.events.log import EventLog
from churn_core.events.rows import (
    CANCEL,
    IF_PAID,
    INTERACTION,
    JOINING,
    ORDER,
    REFUND,
    ROW,
    SIGNUP,
    UNNAMED_SUBSCRIPTION,
    order_keys,
    row_id,
    type_code,
)
from churn_core.events.window import Windows
from churn_core.times import DAY, HOUR, MINUTE, NEVER, SECOND
from trainer.history.archive import Archive
from trainer.history.tables import events_in

COPY_SHIFT = 15 * HOUR
"""A move between platforms may shift an order's time by a time zone."""
PAYMENT_DELAY = 2 * MINUTE
"""A shop dates an order this close to the payment that it takes for it."""
FEWEST_TWINS = 3
NO_ORDER = 1
"""No order has this key."""
_NUMBERED_ID = re.compile(r"(?:shop(\d+)-)?\d{1,9}")
_KINDS = {"refund": REFUND, "cancel": CANCEL, "resumed": INTERACTION}


def stored_events(archive: Archive) -> EventLog:
    """Every event, under the id that it came with, and every note."""
    return replace(EventLog.join(map(events_in, archive.tables(archive.event_files))), notes=archive.notes())


def id_prefix(stored: EventLog, history: EventLog) -> str:
    """What a shop that numbers its own customers must put before its ids.

    It is an earlier shop if most of the numbers that both have go with the same e-mail address. Otherwise it is a new
    one, and the second shop's customer 9 is `shop2-9`.
    """
    known, given = _addresses(stored), _addresses(history)
    shops = {int(found[1] or 1) for each in known if (found := _NUMBERED_ID.fullmatch(each))}
    for prefix in (f"shop{shop}-" if shop > 1 else "" for shop in sorted(shops, reverse=True)):
        agree = [
            bool(known[prefix + each] & given[each]) for each in given if each.isdecimal() and prefix + each in known
        ]
        if sum(agree) > len(agree) / 2:
            return prefix
    return f"shop{max(shops) + 1}-" if shops else ""


def _addresses(log: EventLog) -> dict[str, set[str]]:
    """The e-mail addresses of each id that has events."""
    have_events = {log.customers[index] for index in np.unique(log.indices).tolist()}
    found = defaultdict(set)
    for note in log.notes:
        if note.customer in have_events and (address := address_in(note)):
            found[note.customer].add(address)
    return found


class Succession:
    """A shop's history beside the stored events, with each person under one id in both."""

    def __init__(self, stored: EventLog, history: EventLog) -> None:
        self._as_given = both = EventLog.join([stored, history])
        self._both = both.renamed(Identities.of(both.notes).renames(both.customers))
        self._is_stored = np.arange(len(both)) < len(stored)
        self._old, self._new = _counted(self._both.where(self._is_stored)), _counted(self._both.where(~self._is_stored))
        old, new = _orders(self._old), _orders(self._new)
        old_keys, new_keys = (each.rows["id"] + each.indices.astype(np.uint64) for each in (old, new))
        is_repeated = np.isin(old_keys, new_keys)
        old, new = old.where(~is_repeated), new.where(~np.isin(new_keys, old_keys))
        # A copy is the same person's at about the same time, or anyone's for the same amount in the same second.
        self._copied = old.where(
            _near(old.indices, old.rows, new.indices, new.rows, COPY_SHIFT)
            | _near(_cents(old.rows), old.rows, _cents(new.rows), new.rows, 0)
        )
        is_another_shop = len(self._copied) > is_repeated.sum()
        self.copies = len(self._copied) if is_another_shop else 0
        """How many stored orders the history has under other ids, as after a move from another platform."""

    def moved(self) -> EventLog:
        """Retracts the orders that the shop now gives to another customer."""
        return moved_orders(self._both, self._both.where(~self._is_stored), is_current=True)

    def replaced(self) -> EventLog:
        """Retracts the orders that the history has copies of, and ends the subscriptions that it carries on."""
        return EventLog.join([_retractions(self._copied), self._ended_subscriptions(), self._kept_sides()])

    def _ended_subscriptions(self) -> EventLog:
        """Each ends once its successor runs, so the subscriber has not cancelled."""
        old, new = (each.where(each.rows["subscription"] != 0) for each in (self._old, self._new))
        starts = np.full(len(new.customers), NEVER)
        people, first = np.unique(new.indices, return_index=True)
        starts[people] = new.rows["time"][first]
        is_last = _last_of_each(old.indices << 32 | old.rows["subscription"])
        is_own = np.isin(old.rows["subscription"], new.rows["subscription"])
        running = old.where(is_last & ~is_own & (old.rows["kind"] != CANCEL) & (starts[old.indices] != NEVER))
        cancels = _derived(running, "cancel")
        cancels.rows["time"] = np.maximum(running.rows["time"] + 1, starts[running.indices])
        cancels.rows["subscription"] = running.rows["subscription"]
        return cancels

    def _kept_sides(self) -> EventLog:
        """A person's side of the hold-out comes from the id that ordered first, and a copy may be dated earlier.

        So the id that was first until now gets an order that is earlier still, and that is retracted.
        """
        both = self._both
        joining = np.flatnonzero(self._is_stored & np.isin(both.rows["kind"], JOINING))
        joining = joining[np.argsort(-both.rows["time"][joining], kind="stable")]
        first = joining[_last_of_each(both.indices[joining])]
        new_first = both.where(~self._is_stored).joined_at(len(both.customers))[both.indices[first]]
        is_overtaken = new_first <= both.rows["time"][first]
        first = first[is_overtaken]
        orders = _derived(
            replace(self._as_given, indices=self._as_given.indices[first], rows=both.rows[first]), "order"
        )
        orders.rows["time"] = new_first[is_overtaken] - SECOND
        return EventLog.join([orders, _retractions(orders)])


def moved_orders(log: EventLog, shop: EventLog, *, is_current: bool = False) -> EventLog:
    """Retracts the log's orders that the shop gives to another customer. Both must have the ids that are in use.

    Unless the shop's records are known to be current, only a later version moves an order.
    """
    shop = _orders(shop)
    if not len(shop):
        return EventLog.empty()
    by_version = np.argsort(shop.rows["version"], kind="stable")
    latest = by_version[_last_of_each(_places(shop.rows)[by_version])]
    latest = latest[np.argsort(_places(shop.rows)[latest])]
    orders = _orders(_counted(log))
    theirs = latest[_places(shop.rows)[latest].searchsorted(_places(orders.rows)).clip(max=len(latest) - 1)]
    owners = np.array(shop.customers, object)[shop.indices[theirs]]
    is_same_order = _places(shop.rows)[theirs] == _places(orders.rows)
    is_later = is_current | (shop.rows["version"][theirs] > orders.rows["version"])
    return _retractions(
        orders.where(is_same_order & is_later & (owners != np.array(log.customers, object)[orders.indices]))
    )


def deleted_orders(log: EventLog, placed_at: dict[str, int]) -> EventLog:
    """Retracts the orders with these ids and times. The id alone could be that of an order from elsewhere."""
    orders = _orders(_counted(log))
    places = np.array([row_id(order_id) ^ time for order_id, time in placed_at.items()], np.uint64)
    return _retractions(orders.where(np.isin(order_keys(orders.rows) ^ orders.rows["time"].astype(np.uint64), places)))


def customer_code(customer: str) -> int:
    return row_id(usual_spelling(customer))


def withdrawn_rows(archive: Archive, keys: Structs, version: int) -> EventLog:
    """Takes back the orders, refunds and cancellations with these keys. A key is a row's id, XOR its customer's code.

    A refund is replaced by a later version that is for no order, and so takes nothing back.
    """
    ids: set[str] = set()
    for log in map(events_in, archive.tables(archive.event_files)):
        ids.update(log.customers[index] for index in log.indices[np.isin(_keys(log), keys)].tolist())
    counted = _counted(stored := archive.unmerged_events(ids))
    # A refund that makes an order no sale is not among the rows that count.
    refunds = stored.where(np.isin(_keys(stored), keys) & (stored.rows["kind"] == REFUND))
    refunds = refunds.where(_last_of_each(_places(refunds.rows) + refunds.indices.astype(np.uint64)))
    refunds.rows["amount"] = 0
    refunds.rows["order"] = NO_ORDER
    refunds.rows["scope"] = IF_PAID
    refunds.rows["version"] = version
    orders = _orders(counted.where(np.isin(_keys(counted), keys)))
    return EventLog.join([_retractions(orders), refunds.of(np.unique(refunds.indices)), _resumptions(counted, keys)])


def _resumptions(counted: EventLog, keys: Structs) -> EventLog:
    """Withdraws each of these cancellations, unless another one still ends that subscription."""
    changes = counted.where(np.isin(counted.rows["kind"], (SIGNUP, CANCEL)))
    is_gone = (changes.rows["kind"] == CANCEL) & np.isin(_keys(changes), keys)
    kept = changes.where(~is_gone)
    subscriptions, others = (each.indices << 32 | each.rows["subscription"] for each in (changes, kept))
    still_ended = others[_last_of_each(others) & (kept.rows["kind"] == CANCEL)]
    cancels = changes.where(is_gone & ~np.isin(subscriptions, still_ended))
    resumed = _derived(cancels, "resumed")
    resumed.rows["time"] += 1
    resumed.rows["subscription"] = np.maximum(cancels.rows["subscription"], UNNAMED_SUBSCRIPTION)
    return resumed


def _keys(log: EventLog) -> Structs:
    keys: Structs = log.rows["id"] ^ np.array(list(map(customer_code, log.customers)), np.uint64)[log.indices]
    return keys


def sales_counted_twice(live: EventLog) -> int:
    """How many of the last week's payments seem to have come from the shop too, as its orders.

    Of what vendors send, a shop's orders have a time of change, and Stripe's payments have none.
    """
    rows = _orders(live).rows
    rows = rows[rows["time"] > rows["time"].max(initial=NEVER) - 7 * DAY]
    rows = rows[_last_of_each(rows["id"])]
    payments, sales = rows[rows["version"] <= 0], rows[rows["version"] > 0]
    twins = int(_near(_cents(payments), payments, _cents(sales), sales, PAYMENT_DELAY).sum())
    return twins if twins >= max(FEWEST_TWINS, min(len(payments), len(sales)) / 4) else 0


def without_retracted(log: EventLog) -> EventLog:
    """Goes by each order's id and time alone, so the log need not have the ids that are in use."""
    retractions = log.rows[log.rows["scope"] == IF_PAID]
    if not len(retractions):
        return log
    retracted = retractions["order"] ^ retractions["time"].astype(np.uint64)
    return log.where(~np.isin(order_keys(log.rows) ^ log.rows["time"].astype(np.uint64), retracted))


def _retractions(orders: EventLog) -> EventLog:
    """Each is for one version. If the order comes back to its customer, that later version counts."""
    refunds = _derived(orders, "refund")
    refunds.rows["order"] = order_keys(orders.rows)
    refunds.rows["scope"] = IF_PAID
    refunds.rows["version"] = orders.rows["version"]
    return refunds


def _derived(log: EventLog, name: str) -> EventLog:
    """A row of this type for each of the log's, with the same customer and time, and an id of its own."""
    rows = np.zeros(len(log), ROW)
    rows["time"] = log.rows["time"]
    rows["id"] = log.rows["id"] ^ np.uint64(type_code(name))
    rows["name"] = type_code(name)
    rows["kind"] = _KINDS.get(name, ORDER)
    return EventLog(log.customers, log.indices, rows, {type_code(name): name}).of(np.unique(log.indices))


def _counted(log: EventLog) -> EventLog:
    """The rows that count, by customer and then by time."""
    return Windows.unbounded(log).as_log(log.customers)


def _orders(log: EventLog) -> EventLog:
    return log.where(log.rows["kind"] == ORDER)


def _places(rows: Structs) -> Structs:
    places: Structs = rows["id"] ^ rows["time"].astype(np.uint64)
    return places


def _cents(rows: Structs) -> Ints:
    cents: Ints = np.rint(rows["amount"] * 100).astype(np.int64) % 2**30
    return cents


def _last_of_each(keys: Ints) -> Mask:
    is_last = np.zeros(len(keys), np.bool_)
    is_last[len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]] = True
    return is_last


def _near(groups: Ints, rows: Structs, other_groups: Ints, others: Structs, within: int) -> Mask:
    """Whether each row has one of the others in its own group, at most this long before or after it."""
    ours = (groups << 33) + rows["time"] // SECOND
    theirs = np.sort((other_groups << 33) + others["time"] // SECOND)
    near: Mask = theirs.searchsorted(ours + within // SECOND, "right") > theirs.searchsorted(ours - within // SECOND)
    return near

"""Recording what the team does about customers. Each action is an event on a topic, so that it is archived."""

from contextlib import suppress
from secrets import token_hex
from typing import Annotated

import msgspec
from msgspec.structs import replace
from redis.exceptions import NoPermissionError

from churn_core.errors import BadEvent, UserError
from churn_core.events.log import LogBuilder
from churn_core.events.message import Message
from churn_core.events.notes import ActionKind
from churn_core.people import Detail, People, owner_after_undoing, work_time
from churn_core.times import DAY, NEVER
from churn_io.clock import wall_clock
from churn_io.customers.people import add_notes, known_ids, read_people, unmerging
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.table.lookup import UnknownCustomer
from churnwatch.operations.send import send_now

MOST_CUSTOMERS = 10_000


class BadRequest(UserError):
    pass


class Work(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    action: ActionKind
    customer_ids: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MOST_CUSTOMERS)]
    campaign: str = ""
    """The campaign of a `contacted` action. Results are given for each campaign."""
    note: str = ""
    days: Annotated[int, msgspec.Meta(ge=1, le=365)] = 7
    """The length of a `snoozed` action."""
    owner: str = ""
    """The new owner, for an `assigned` action. If it is empty, the customers are left with no owner."""
    reason: str = ""
    """Why the customers were `lost`."""
    by: str = ""
    """Who did it."""
    action_id: str = ""
    """An action that is sent again with the same id counts once. For `undone`, the id of the action to take back."""


class Recorded(msgspec.Struct):
    customers: int
    action_id: str
    """Give this to undo the action."""


def record_work(work: Work, store: Store, settings: Settings) -> Recorded:
    """Record an action for all of the customers, or for none if one is unknown."""
    known = known_ids(store, work.customer_ids)
    if unknown := [customer for customer in work.customer_ids if customer not in known]:
        raise UnknownCustomer(f"There is no customer {unknown[0]!r}, so nothing was changed.")
    ids = list(dict.fromkeys(known.values()))
    work = replace(work, action_id=work.action_id.strip() or token_hex(8), owner=" ".join(work.owner.split()))
    people = read_people(store, ids)
    builder = LogBuilder(wall := wall_clock())
    now = work_time(store.control.read().time.clock, wall)
    try:
        events = builder.add_all(
            message for customer in ids for message in _messages(work, customer, people, now, wall)
        )
    except BadEvent as error:
        raise BadRequest(f"Nothing was changed: {error}.") from None
    send_now(events, settings)
    # A worker stores these notes when it reads them. If we may write to Redis, doing it now updates the next page at
    # once.
    with suppress(NoPermissionError):
        add_notes(store, builder.build().notes, {})
    return Recorded(len(ids), work.action_id)


def _messages(work: Work, customer: str, people: People, now: int, wall: int) -> list[Message]:
    """The events that record the action for one customer. There are none if it has been recorded already."""
    actions = people.work.get(customer, [])
    same = {action.kind: action for action in actions if action.reference == work.action_id}
    if work.action in same:
        return []
    if work.action == "undone" and not same:
        raise BadRequest(f"Nothing was changed: {customer!r} has no such action to undo.")
    # Only the latest action counts, so this one must be dated after the others, even while the clock stands still.
    at = max([now, *(action.time + 1 for action in actions)])
    message = Message(
        customer,
        at,
        work.action if work.action == "contacted" else f"churnwatch.{work.action}",
        event_id=work.action_id,
        action_id=work.action_id,
        campaign=work.campaign,
        reason=work.reason,
        note=work.note,
        until=at + work.days * DAY,
        by=work.by,
    )
    stored = people.details.get(customer, {}).get("owner", Detail(NEVER, ""))
    owner = stored.value
    if work.action == "assigned":
        message.details = {"owner": work.owner, "previous_owner": owner}
        owner = work.owner
    elif work.action == "undone" and "assigned" in same:
        owner = owner_after_undoing(same["assigned"], actions, owner)
    if work.action != "assigned" and owner == stored.value:
        return [message]
    return [message, Message(customer, max(wall, stored.time + 1), "details", details={"owner": owner})]


def record_unmerge(customer: str, store: Store, settings: Settings) -> None:
    """A worker notes the request when it reads it, and the trainer then takes the two histories apart."""
    try:
        event = unmerging(store, customer)
    except UserError as error:
        raise BadRequest(str(error)) from None
    send_now([event], settings)

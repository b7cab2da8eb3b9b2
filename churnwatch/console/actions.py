"""Recording what the team does about customers. Each action is an event on a topic, so that it is archived."""

from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from redis.exceptions import NoPermissionError

from churn_core.errors import BadEvent, UserError
from churn_core.events.log import LogBuilder
from churn_core.events.message import Message
from churn_core.people import work_time
from churn_core.times import DAY
from churn_io.clock import wall_clock
from churn_io.customers.lookup import UnknownCustomer
from churn_io.customers.people import add_notes, known_ids, unmerging
from churn_io.settings import Settings
from churn_io.store import Store
from churnwatch.sending import send_now

MOST_CUSTOMERS = 10_000


class BadRequest(UserError):
    pass


class Work(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    action: Literal["contacted", "snoozed", "dismissed", "reopened", "assigned"]
    customer_ids: Annotated[list[str], msgspec.Meta(min_length=1, max_length=MOST_CUSTOMERS)]
    campaign: str = ""
    """The campaign of a `contacted` action. Results are given for each campaign."""
    note: str = ""
    days: Annotated[int, msgspec.Meta(ge=1, le=365)] = 7
    """The length of a `snoozed` action."""
    owner: str = ""
    """The new owner, for an `assigned` action. If it is empty, the customers are left with no owner."""


def record_work(work: Work, store: Store, settings: Settings) -> list[str]:
    """Record an action for all of the customers, or for none if one is unknown. Gives their ids in use."""
    known = known_ids(store, work.customer_ids)
    if unknown := [customer for customer in work.customer_ids if customer not in known]:
        raise UnknownCustomer(f"There is no customer {unknown[0]!r}, so nothing was changed.")
    ids = list(dict.fromkeys(known.values()))
    notes = store.notes.read(ids)
    builder = LogBuilder(wall := wall_clock())
    events = []
    now = work_time(store.control.read().time.clock, wall)
    for customer in ids:
        # Only the latest action counts, so this one must be dated after the others, even while the clock stands still.
        earlier = (
            note.time for note in notes.get(customer, ()) if (note.kind == "detail") == (work.action == "assigned")
        )
        at = max(wall if work.action == "assigned" else now, max(earlier, default=0) + 1)
        try:
            events += builder.add(_message(work, customer, at))
        except BadEvent as error:
            raise BadRequest(f"Nothing was changed: {error}.") from None
    send_now(events, settings)
    # A worker stores these notes when it reads them. If we may write to Redis, doing it now updates the next page at
    # once.
    with suppress(NoPermissionError):
        add_notes(store, builder.build().notes, {})
    return ids


def _message(work: Work, customer: str, at: int) -> Message:
    if work.action == "assigned":
        return Message(customer, at, "details", details={"owner": work.owner})
    kind = work.action if work.action == "contacted" else f"churnwatch.{work.action}"
    return Message(customer, at, kind, campaign=work.campaign, note=work.note, until=at + work.days * DAY)


def record_unmerge(customer: str, store: Store, settings: Settings) -> None:
    """A worker notes the request when it reads it, and the trainer then takes the two histories apart."""
    try:
        event = unmerging(store, customer)
    except UserError as error:
        raise BadRequest(str(error)) from None
    send_now([event], settings)

"""Reading the console's forms, and what is asked before the team's work is saved."""

import hashlib
from typing import NamedTuple
from urllib.parse import parse_qs, parse_qsl, unquote

import msgspec
from fastapi import Request

from churn_io.table.rows import Row
from churnwatch.console.actions import MOST_CUSTOMERS, BadRequest, Work
from churnwatch.console.views import Views

NAME_COOKIE = "churnwatch_name"


class Reply(NamedTuple):
    """What the person has said to `Doubts`. Both are unset until they have been asked."""

    sure: str
    """Set if they want to go on anyway. For a snooze, it is the number of days that they were warned about."""
    only_the_rest: bool


class Doubts(NamedTuple):
    """What must be settled before some work is saved."""

    no_name: bool
    no_owner: bool
    no_reason: bool
    due: list[Row]
    """Those who would lapse or renew during a snooze."""
    held_out: list[Row]
    """Those who are to be marked as contacted, although they are in the hold-out."""


def name_in_browser(request: Request) -> str:
    return unquote(request.cookies.get(NAME_COOKIE, ""))


def read_form(body: bytes) -> dict[str, str]:
    return {name: value.strip() for name, value in parse_qsl(body.decode(errors="replace"), keep_blank_values=True)}


def read_work(body: bytes, views: Views) -> tuple[Work, Reply]:
    form = parse_qs(body.decode(errors="replace"))
    ids = form.pop("id", [])
    fields = {name: values[0] for name, values in form.items()}
    reply = Reply(fields.pop("sure", ""), bool(fields.pop("only_the_rest", "")))
    # Each form that is shown has a random stamp, so sending the same form twice gives the same id.
    if fields.pop("stamp", None):
        fields["action_id"] = hashlib.sha256(body).hexdigest()[:16]
    try:
        # This field holds the ids that were ticked, on any page. The list may have changed since.
        if everyone := fields.pop("everyone", None):
            ids = msgspec.json.decode(everyone, type=list[str])
        elif not ids and fields.get("action") == "undone" and "action_id" in fields:
            ids = views.customers_of(fields["action_id"])
        if not 0 < len(ids) <= MOST_CUSTOMERS:
            raise BadRequest(f"Nothing was changed. Tick at least one customer, and at most {MOST_CUSTOMERS:,}.")
        return msgspec.convert(fields | {"customer_ids": ids}, Work, strict=False), reply
    except msgspec.DecodeError as error:
        raise BadRequest(f"Nothing was changed: {error}.") from None


def settle(work: Work, reply: Reply, views: Views) -> Doubts:
    """Apply the reply to the work, and give the doubts that are left."""
    was_warned = reply.sure.isdecimal() and work.days <= int(reply.sure[:4])
    due = views.due_within(work.customer_ids, work.days) if work.action == "snoozed" and not was_warned else []
    held_out = views.held_out_among(work.customer_ids) if work.action == "contacted" and not reply.sure else []
    doubted = {row.customer_id for row in due + held_out}
    if reply.only_the_rest and (rest := [customer for customer in work.customer_ids if customer not in doubted]):
        work.customer_ids = rest
        due = held_out = []
    no_owner = work.action == "assigned" and not work.owner.strip() and not reply.sure
    return Doubts(not work.by, no_owner, work.action == "lost" and not work.reason.strip(), due, held_out)

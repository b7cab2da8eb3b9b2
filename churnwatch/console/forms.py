"""The form in which the team records its work, and the name under which that is saved."""

import hashlib
from urllib.parse import parse_qs, unquote

import msgspec
from fastapi import Request

from churnwatch.console.actions import MOST_CUSTOMERS, BadRequest, Work
from churnwatch.console.views import Views

NAME_COOKIE = "churnwatch_name"


def name_in_browser(request: Request) -> str:
    return unquote(request.cookies.get(NAME_COOKIE, ""))


def read_work(body: bytes, views: Views) -> tuple[Work, bool]:
    """The work that a form asks for, and whether the person has already said that they are sure."""
    form = parse_qs(body.decode(errors="replace"))
    ids = form.pop("id", [])
    fields = {name: values[0] for name, values in form.items()}
    sure = bool(fields.pop("sure", None))
    # Each form that is shown has a random stamp, so sending the same form twice gives the same id.
    if fields.pop("stamp", None):
        fields["action_id"] = hashlib.sha256(body).hexdigest()[:16]
    try:
        # This field holds the ids that matched when the page was shown. The list may have changed since.
        if everyone := fields.pop("everyone", None):
            ids = msgspec.json.decode(everyone, type=list[str])
        elif not ids and fields.get("action") == "undone" and "action_id" in fields:
            ids = views.customers_of(fields["action_id"])
        if not 0 < len(ids) <= MOST_CUSTOMERS:
            raise BadRequest(f"Nothing was changed. Tick at least one customer, and at most {MOST_CUSTOMERS:,}.")
        return msgspec.convert(fields | {"customer_ids": ids}, Work, strict=False), sure
    except msgspec.DecodeError as error:
        raise BadRequest(f"Nothing was changed: {error}.") from None

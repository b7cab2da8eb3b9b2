"""A customer as the team knows them: their details, and what has been done about them."""

from collections.abc import Iterable
from typing import Any, Literal, cast

import msgspec

from churn_core.events.ids import is_email
from churn_core.events.message import read_flag
from churn_core.events.normaliser import MAX_DETAILS
from churn_core.events.notes import ACTIONS, CANCEL_REASON, CHECKOUT_EMAIL, INVOLUNTARY, Note, Notes
from churn_core.times import DAY, NEVER, format_date, format_iso, parse_iso

MAX_ACTIONS = 100
OWN_FIELDS = ("name", "email", "owner", "phone", "marketing_consent", "last_bought")
REPLAY_LAG = 30 * DAY
"""If the clock is this far behind the wall clock, the stream is taken to be a replay of the past."""

WorkState = Literal["open", "contacted", "snoozed", "dismissed"]


class Details(msgspec.Struct, kw_only=True, gc=False):
    name: str | None = None
    email: str | None = None
    owner: str | None = None
    phone: str | None = None
    marketing_consent: Literal["yes", "no"] | None = None
    """Whether the customer has agreed to marketing. It is null where the shop's records do not say."""
    last_bought: str | None = None
    segments: dict[str, str] = {}
    """Every field other than those above."""


class TeamAction(msgspec.Struct):
    time: str
    action: str
    campaign: str | None
    until: str | None
    note: str | None


def kept_notes(notes: Iterable[Note]) -> list[Note]:
    """The notes of one customer that are kept: their latest details and actions, oldest first."""
    ordered = sorted(Notes(notes).all(), key=lambda note: (note.time, note))
    details = [note for note in ordered if note.kind == "detail"][-MAX_DETAILS:]
    return details + [note for note in ordered if note.kind in ACTIONS][-MAX_ACTIONS:]


def details_of(customer: str, notes: Iterable[Note]) -> Details:
    fields = {note.name: note.value for note in notes if note.kind == "detail" and note.value}
    own: dict[str, Any] = {field: fields.pop(field, None) for field in OWN_FIELDS}
    fields.pop(CANCEL_REASON, None)
    typed = fields.pop(CHECKOUT_EMAIL, None)
    own["email"] = own["email"] or (customer if is_email(customer) else typed)
    own["marketing_consent"] = {True: "yes", False: "no", None: None}[read_flag(own["marketing_consent"])]
    return Details(**own, segments=dict(sorted(fields.items())))


def cancel_reason(notes: Iterable[Note], cancelled_at: int) -> str | None:
    """The reason for the cancellation at this time. An earlier cancellation's reason does not stand in for it."""
    return next((note.value for note in notes if note.name == CANCEL_REASON and note.time >= cancelled_at), None)


def cancellation_in_words(notes: Iterable[Note], cancelled_at: int) -> str:
    reason = cancel_reason(notes, cancelled_at)
    why = {None: "", INVOLUNTARY: ", because a payment failed"}.get(reason, f": {reason}")
    return f"Cancelled on {format_date(cancelled_at)}{why.rstrip('.')}."


def contacts_in(notes: Iterable[Note]) -> list[Note]:
    """The contacts that count among one customer's notes."""
    return [note for note in notes if note.kind == "contacted"]


def actions_in(notes: Iterable[Note]) -> list[TeamAction]:
    return [
        TeamAction(
            format_iso(note.time),
            note.kind,
            note.name or None if note.kind == "contacted" else None,
            note.name if note.kind == "snoozed" else None,
            note.value or None,
        )
        for note in notes
        if note.kind in ACTIONS
    ]


def work_time(clock: int, wall: int) -> int:
    """When the team's actions are dated: the wall clock, or the stream's clock during a replay of the past."""
    return clock if NEVER < clock < wall - REPLAY_LAG else wall


def work_state(notes: Iterable[Note], case_starts: int, now: int) -> WorkState:
    """The last action decides. A snooze runs to its end, and any other action stands until a new case starts."""
    actions = [note for note in notes if note.kind in ACTIONS]
    if not actions or (last := actions[-1]).kind == "reopened":
        return "open"
    # A snooze is stored with its end as text.
    stands = parse_iso(last.name) > now if last.kind == "snoozed" else last.time > case_starts
    return cast(WorkState, last.kind) if stands else "open"

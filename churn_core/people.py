"""A customer as the team knows them: their details, and what has been done about them."""

from collections.abc import Collection, Iterable
from itertools import zip_longest
from typing import Any, Literal, cast

import msgspec

from churn_core.events.ids import is_email
from churn_core.events.message import read_flag
from churn_core.events.normaliser import MAX_DETAILS
from churn_core.events.notes import ACTIONS, CANCEL_REASON, CHECKOUT_EMAIL, INVOLUNTARY, Note, Notes
from churn_core.times import DAY, NEVER, format_date, format_iso, parse_iso

MAX_ACTIONS = 100
MISTAKE_WITHIN = DAY
"""Reopening a customer this soon after a contact says that the contact was marked by mistake."""
OWN_FIELDS = ("name", "email", "owner", "phone", "marketing_consent", "last_bought")
NOT_SEGMENTS = frozenset([*OWN_FIELDS, CANCEL_REASON, CHECKOUT_EMAIL])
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
    by: str | None
    action_id: str
    """Give this to undo the action."""
    owner: str | None
    previous_owner: str | None
    undone_at: str | None
    undone_by: str | None

    def in_words(self) -> str:
        if self.action == "assigned":
            change = f"Assigned to {self.owner}" if self.owner else "Owner removed"
            return change + f" (was {self.previous_owner})" * bool(self.previous_owner)
        about = f" ({self.campaign})" if self.campaign else f" until {self.until[:10]}" if self.until else ""
        return self.action.capitalize() + about


def kept_notes(notes: Iterable[Note]) -> list[Note]:
    """The notes of one customer that are kept: their latest details and actions, oldest first."""
    ordered = sorted(Notes(notes).all(), key=lambda note: (note.time, note))
    details = [note for note in ordered if note.kind == "detail"][-MAX_DETAILS:]
    return details + [note for note in ordered if note.kind in ACTIONS][-MAX_ACTIONS:]


def details_of(customer: str, notes: Iterable[Note]) -> Details:
    fields = {note.name: note.value for note in notes if note.kind == "detail" and note.value}
    own: dict[str, Any] = {field: fields.get(field) for field in OWN_FIELDS}
    own["email"] = own["email"] or (customer if is_email(customer) else fields.get(CHECKOUT_EMAIL))
    own["marketing_consent"] = {True: "yes", False: "no", None: None}[read_flag(own["marketing_consent"])]
    return Details(**own, segments={field: fields[field] for field in sorted(fields.keys() - NOT_SEGMENTS)})


def cancel_reason(notes: Iterable[Note], cancelled_at: int) -> str | None:
    """The reason for the cancellation at this time. An earlier cancellation's reason does not stand in for it."""
    return next((note.value for note in notes if note.name == CANCEL_REASON and note.time >= cancelled_at), None)


def cancellation_in_words(notes: Iterable[Note], cancelled_at: int) -> str:
    reason = cancel_reason(notes, cancelled_at)
    why = {None: "", INVOLUNTARY: ", because a payment failed"}.get(reason, f": {reason}")
    return f"Cancelled on {format_date(cancelled_at)}{why.rstrip('.')}."


def owner_key(owner: str) -> str:
    """Two spellings with the same key are one owner."""
    return " ".join(owner.casefold().split())


def decisions_in(notes: Iterable[Note]) -> list[Note]:
    """The actions that move one customer on or off the list, less those that were undone."""
    actions = [note for note in notes if note.kind in ACTIONS and note.kind != "assigned"]
    undone = {note.action_id for note in actions if note.kind == "undone"}
    return [note for note in actions if note.reference not in undone] if undone else actions


def contacts_in(notes: Iterable[Note]) -> list[Note]:
    """The contacts that count among one customer's notes, which must be oldest first.

    A contact does not count if it was undone, or if the next decision was to reopen the customer within a day. To
    reopen them later is to follow up a contact that did take place.
    """
    decisions = decisions_in(notes)
    return [
        note
        for note, after in zip_longest(decisions, decisions[1:])
        if note.kind == "contacted"
        and not (after and after.kind == "reopened" and after.time - note.time <= MISTAKE_WITHIN)
    ]


def actions_in(notes: Collection[Note]) -> list[TeamAction]:
    undoings = {note.action_id: note for note in notes if note.kind == "undone"}

    def described(note: Note) -> TeamAction:
        about = {note.kind: note.name or None}
        undoing = undoings.get(note.reference)
        return TeamAction(
            time=format_iso(note.time),
            action=note.kind,
            campaign=about.get("contacted"),
            until=about.get("snoozed"),
            note=note.value or None,
            by=note.by or None,
            action_id=note.reference,
            owner=about.get("assigned"),
            previous_owner=note.previous_owner or None,
            undone_at=format_iso(undoing.time) if undoing else None,
            undone_by=undoing.by or None if undoing else None,
        )

    return [described(note) for note in notes if note.kind in ACTIONS and note.kind != "undone"]


def work_time(clock: int, wall: int) -> int:
    """When the team's actions are dated: the wall clock, or the stream's clock during a replay of the past."""
    return clock if NEVER < clock < wall - REPLAY_LAG else wall


def work_state(notes: Iterable[Note], case_starts: int, now: int) -> WorkState:
    """The last action decides. A snooze runs to its end, and any other action stands until a new case starts."""
    actions = decisions_in(notes)
    if not actions or (last := actions[-1]).kind == "reopened":
        return "open"
    # A snooze is stored with its end as text.
    stands = parse_iso(last.name) > now if last.kind == "snoozed" else last.time > case_starts
    return cast(WorkState, last.kind) if stands else "open"

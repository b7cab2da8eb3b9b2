"""A customer as the team knows them: their details, and what has been done about them."""

from collections.abc import Iterable
from typing import Literal, cast

import msgspec

from churn_core.events.ids import is_email
from churn_core.events.normaliser import MAX_DETAILS
from churn_core.events.notes import ACTIONS, Note, Notes
from churn_core.times import DAY, NEVER, format_iso, parse_iso

MAX_ACTIONS = 100
OWN_FIELDS = ("name", "email", "owner")
REPLAY_LAG = 30 * DAY
"""A clock this far behind the wall's is replaying the past."""

WorkState = Literal["open", "contacted", "snoozed", "dismissed"]


class Details(msgspec.Struct, kw_only=True, gc=False):
    name: str | None = None
    email: str | None = None
    owner: str | None = None
    segments: dict[str, str] = {}
    """Every other field."""


class Action(msgspec.Struct):
    time: str
    action: str
    campaign: str | None
    until: str | None
    note: str | None


def kept_notes(notes: Iterable[Note]) -> list[Note]:
    """Of one customer's notes, their latest details and actions, oldest first."""
    ordered = sorted(Notes(notes).all(), key=lambda note: (note.time, note))
    details = [note for note in ordered if note.kind == "detail"][-MAX_DETAILS:]
    return details + [note for note in ordered if note.kind in ACTIONS][-MAX_ACTIONS:]


def details_of(customer: str, notes: Iterable[Note]) -> Details:
    fields = {note.name: note.value for note in notes if note.kind == "detail" and note.value}
    name, email, owner = (fields.pop(field, None) for field in OWN_FIELDS)
    return Details(
        name=name,
        email=email or (customer if is_email(customer) else None),
        owner=owner,
        segments=dict(sorted(fields.items())),
    )


def actions_in(notes: Iterable[Note]) -> list[Action]:
    return [
        Action(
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
    """When the team's work is dated: now, unless the past is being replayed."""
    return clock if NEVER < clock < wall - REPLAY_LAG else wall


def work_state(actions: list[Action], afresh_from: int, now: int) -> WorkState:
    """What was last done decides. A snooze runs to its end, and anything else until the case starts afresh."""
    if not actions or (last := actions[-1]).action == "reopened":
        return "open"
    stands = parse_iso(last.until) > now if last.until else parse_iso(last.time) > afresh_from
    return cast(WorkState, last.action) if stands else "open"

"""A customer as the team knows them: their details, and what has been done about them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, cast

import msgspec

from churn_core.definitions.base import Definition
from churn_core.events.ids import is_email
from churn_core.events.message import read_flag
from churn_core.events.normaliser import MAX_DETAILS
from churn_core.events.notes import ACTIONS, CANCEL_REASON, CHECKOUT_EMAIL, INVOLUNTARY, ActionKind, Note, Notes
from churn_core.times import DAY, FOREVER, NEVER, format_date, format_iso, parse_iso

MAX_ACTIONS = 100
MISTAKE_WITHIN = DAY
"""Reopening a customer this soon after a contact says that the contact was marked by mistake."""
OWN_FIELDS = ("name", "email", "owner", "phone", "marketing_consent", "last_bought")
NOT_SEGMENTS = frozenset([*OWN_FIELDS, CANCEL_REASON, CHECKOUT_EMAIL])
NOT_LABELS = NOT_SEGMENTS - {"owner"}
"""Customers can be grouped by any field but these."""
COMPUTED_FIELDS = ("spend_trend", "season")
REPLAY_LAG = 30 * DAY
"""If the clock is this far behind the wall clock, the stream is taken to be a replay of the past."""

WorkState = Literal["open", "contacted", "snoozed", "dismissed", "lost"]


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
    reason: str | None
    """Why the customer was lost."""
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
            return f"{change} (was {self.previous_owner})" if self.previous_owner else change
        if about := self.campaign or self.reason:
            return f"{self.action.capitalize()} ({about})"
        return self.action.capitalize() + (f" until {self.until[:10]}" if self.until else "")


class Detail(msgspec.Struct, array_like=True, frozen=True, order=True, gc=False):
    """What was last said of one field. The later of two wins, and on a tie the greater value does.

    An empty value unsets the field. It is stored like any other, so that an older value cannot come back.
    """

    time: int
    value: str


Fields = Mapping[str, Detail]
NO_FIELDS: Fields = MappingProxyType({})


class Computed(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A customer's computed segments, each of which may be empty, and what is worth saying about them."""

    spend_trend: str
    season: str
    sentence: str


class Action(NamedTuple):
    """Something that the team did about a customer."""

    time: int
    kind: ActionKind
    about: str
    """The campaign of a contact, the end of a snooze, the reason for a loss, or the new owner."""
    text: str
    by: str
    action_id: str
    """An action that is sent twice with one id counts once. An `undone` action has the id of what it takes back."""
    previous_owner: str

    @staticmethod
    def of(note: Note) -> "Action":
        kind = cast(ActionKind, note.kind)
        return Action(note.time, kind, note.name, note.value, note.by, note.action_id, note.previous_owner)

    def as_note(self, customer: str) -> Note:
        return Note(customer, self.kind, self.about, self.time, self.text, self.by, self.action_id, self.previous_owner)

    @property
    def reference(self) -> str:
        """What an `undone` action calls this one. One that came with no id is known by its time."""
        return self.action_id or format_iso(self.time)


class People(NamedTuple):
    """Some customers' details, and the team's actions about those who have any, oldest first."""

    details: dict[str, Fields]
    work: dict[str, list[Action]]
    computed: Mapping[str, Computed] = MappingProxyType({})

    def fields_of(self, customer: str) -> Fields:
        """Their details and computed segments. A shop's own field of the same name wins."""
        own = self.details.get(customer, NO_FIELDS)
        if not (computed := self.computed.get(customer)):
            return own
        return {**{name: Detail(NEVER, value) for name in COMPUTED_FIELDS if (value := getattr(computed, name))}, **own}

    @staticmethod
    def of(notes: Iterable[Note], new_ids: Mapping[str, str] = MappingProxyType({})) -> "People":
        """The details and actions among these notes, with each id in `new_ids` replaced by its new one."""
        details: defaultdict[str, dict[str, Detail]] = defaultdict(dict)
        work = defaultdict(list)
        for note in notes:
            if note.kind == "detail":
                fields = details[new_ids.get(note.customer, note.customer)]
                detail = Detail(note.time, note.value)
                if note.name not in fields or detail > fields[note.name]:
                    fields[note.name] = detail
            elif note.kind in ACTIONS:
                work[new_ids.get(note.customer, note.customer)].append(Action.of(note))
        return People(
            {customer: _kept_fields(fields) for customer, fields in details.items()},
            {customer: kept_actions(actions) for customer, actions in work.items()},
        )

    def notes(self) -> list[Note]:
        details = [
            Note(customer, "detail", field, detail.time, detail.value)
            for customer, fields in self.details.items()
            for field, detail in fields.items()
        ]
        return details + [action.as_note(customer) for customer, actions in self.work.items() for action in actions]


def _kept_fields(fields: Fields) -> Fields:
    if len(fields) <= MAX_DETAILS:
        return fields
    return {field: fields[field] for field in sorted(fields, key=lambda each: (fields[each].time, each))[-MAX_DETAILS:]}


def kept_actions(actions: Iterable[Action]) -> list[Action]:
    """One customer's latest actions, oldest first. One that was sent twice counts once."""
    return sorted(map(Action.of, Notes(action.as_note("") for action in actions).all()))[-MAX_ACTIONS:]


def details_of(customer: str, fields: Fields) -> Details:
    values = {field: detail.value for field, detail in fields.items() if detail.value}
    own: dict[str, Any] = {field: values.get(field) for field in OWN_FIELDS}
    own["email"] = own["email"] or (customer if is_email(customer) else values.get(CHECKOUT_EMAIL))
    own["marketing_consent"] = {True: "yes", False: "no", None: None}[read_flag(own["marketing_consent"])]
    return Details(**own, segments={field: values[field] for field in sorted(values.keys() - NOT_SEGMENTS)})


def phone_link(phone: str) -> str | None:
    """The address that rings a number. None for a text that is not plainly one number, as it would ring a stranger.

    >>> phone_link("+44 (0)20 7946-0958"), phone_link("555 0100 ext. 12")
    ('tel:+442079460958', None)
    """
    number = re.sub(r"^(\+\d+) ?\(0\)", r"\1", phone)
    digits = re.sub(r"[-./() ]", "", number)
    return f"tel:{digits}" if re.fullmatch(r"\+?[0-9]{5,15}", digits) else None


def cancel_reason(fields: Fields, cancelled_at: int) -> str | None:
    """The reason for the cancellation at this time. An earlier cancellation's reason does not stand in for it."""
    reason = fields.get(CANCEL_REASON)
    return reason.value if reason and reason.time >= cancelled_at else None


def cancellation_in_words(fields: Fields, cancelled_at: int) -> str:
    reason = cancel_reason(fields, cancelled_at)
    why = {None: "", INVOLUNTARY: ", because a payment failed"}.get(reason, f": {reason}")
    return f"Cancelled on {format_date(cancelled_at)}{why.rstrip('.')}."


def name_key(name: str) -> str:
    """Two spellings with the same key are one owner, one campaign, or one reason for a loss."""
    return " ".join(name.casefold().split())


def usual_spellings(names: Iterable[str]) -> dict[str, str]:
    """The one spelling that is shown for each key.

    >>> usual_spellings(["voucher", "Voucher", "Call"])
    {'voucher': 'Voucher', 'call': 'Call'}
    """
    return {name_key(name): name for name in sorted(names, reverse=True)}


def not_undone(actions: Sequence[Action]) -> list[Action]:
    undone = {action.action_id for action in actions if action.kind == "undone"}
    return [action for action in actions if not (undone and action.reference in undone)]


def decisions_in(actions: Sequence[Action]) -> list[Action]:
    """The actions that move one customer on or off the list, less those that were undone."""
    return [action for action in not_undone(actions) if action.kind != "assigned"]


def owner_after_undoing(assignment: Action, actions: Sequence[Action], owner: str) -> str:
    """Who owns a customer once one of their assignments is taken back. `owner` is who owns them now.

    Say that Kim's customer was assigned to Anna, and then to Ben. Undoing Anna's assignment leaves Ben. Undoing Ben's
    after that gives Kim, and not Anna.
    """
    standing = not_undone(actions)
    assignments = [action for action in actions if action.kind == "assigned"]
    place = assignments.index(assignment)
    if assignment.about != owner or any(later in standing for later in assignments[place + 1 :]):
        return owner
    owner = assignment.previous_owner
    for earlier in reversed(assignments[:place]):
        if earlier in standing:
            break
        if earlier.about == owner:
            owner = earlier.previous_owner
    return owner


def contacts_in(actions: Sequence[Action]) -> list[Action]:
    """The contacts that count among one customer's actions, which must be oldest first.

    A contact does not count if it was undone, or if the next decision was to reopen the customer within a day. To
    reopen them later is to follow up a contact that did take place.
    """
    decisions = decisions_in(actions)
    return [
        action
        for action, after in zip_longest(decisions, decisions[1:])
        if action.kind == "contacted"
        and not (after and after.kind == "reopened" and after.time - action.time <= MISTAKE_WITHIN)
    ]


def described(actions: Sequence[Action]) -> list[TeamAction]:
    undoings = {action.action_id: action for action in actions if action.kind == "undone"}

    def describe(action: Action) -> TeamAction:
        about = {action.kind: action.about or None}
        undoing = undoings.get(action.reference)
        return TeamAction(
            time=format_iso(action.time),
            action=action.kind,
            campaign=about.get("contacted"),
            until=about.get("snoozed"),
            reason=about.get("lost"),
            note=action.text or None,
            by=action.by or None,
            action_id=action.reference,
            owner=about.get("assigned"),
            previous_owner=action.previous_owner or None,
            undone_at=format_iso(undoing.time) if undoing else None,
            undone_by=undoing.by or None if undoing else None,
        )

    return [describe(action) for action in actions if action.kind != "undone"]


def work_time(clock: int, wall: int) -> int:
    """When the team's actions are dated: the wall clock, or the stream's clock during a replay of the past."""
    return clock if NEVER < clock < wall - REPLAY_LAG else wall


def last_decision(actions: Sequence[Action], definition: Definition, last_order: int) -> tuple[WorkState, int]:
    """Where the team last put a customer, and until when that stands. From then on they are open again."""
    decisions = decisions_in(actions)
    if not decisions or (last := decisions[-1]).kind == "reopened":
        return "open", NEVER
    if last.kind == "lost":
        # Any order shows that they have not gone, even a subscriber's automatic renewal.
        return "lost", FOREVER if last.time > last_order else NEVER
    until = parse_iso(last.about) if last.kind == "snoozed" else definition.work_stands_until(last.time, last_order)
    return cast(WorkState, last.kind), until


def work_state(actions: Sequence[Action], definition: Definition, last_order: int, now: int) -> WorkState:
    state, until = last_decision(actions, definition, last_order)
    return state if now < until else "open"

"""The contacts that count, and what their customers did next, whether or not they had an alert."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from churn_core.alerts.outcomes import RawFigures
from churn_core.definitions.base import Definition
from churn_core.events.feed import complete_until
from churn_core.events.identity import Identities
from churn_core.events.log import EventLog
from churn_core.events.notes import ACTIONS, Note
from churn_core.people import Action, contacts_in, name_key, usual_spellings
from churn_core.times import DAY
from churn_io.clock import wall_clock
from trainer.evaluation.follow_up import Payments
from trainer.evaluation.histories import Histories


def contacts_among(notes: Iterable[Note], identities: Identities) -> list[Note]:
    """Everyone's contacts that count, under their ids in use, and with one spelling for each campaign."""
    by_customer = defaultdict(list)
    for note in notes:
        if note.kind in ACTIONS:
            by_customer[identities.id_in_use(note.customer)].append(Action.of(note))
    contacts = [(customer, each) for customer, actions in by_customer.items() for each in contacts_in(sorted(actions))]
    usual = usual_spellings({each.about for _, each in contacts})
    return [each._replace(about=usual[name_key(each.about)]).as_note(customer) for customer, each in contacts]


def raw_figures(contacts: list[Note], log: EventLog, definition: Definition) -> dict[str, RawFigures]:
    until = complete_until(log, wall_clock(), definition.feed_kinds())
    reached = {note.customer for note in contacts}
    log = log.of(np.flatnonzero([customer in reached for customer in log.customers]))
    index_of = {customer: number for number, customer in enumerate(log.customers)}
    histories = Histories(log)
    joined = set(histories.windows.joined.tolist())
    first_contacts: dict[str, dict[int, int]] = defaultdict(dict)
    for note in sorted(contacts, key=lambda note: -note.time):
        if index_of.get(note.customer) in joined:
            first_contacts[note.name][index_of[note.customer]] = note.time
    payments = Payments(log)
    figures = {}
    for campaign, times in first_contacts.items():
        indices, starts = np.array(list(times.items()), np.int64).T
        ends = starts + definition.horizon
        outcome_at = histories.labels(definition, indices, starts).outcome_at
        returned = definition.stayed(histories.facts_at(indices, ends), outcome_at, ends)
        revenue = round(float(payments.total(indices, starts, ends).sum()), 2)
        figures[campaign] = RawFigures(
            definition.horizon / DAY, len(indices), int(returned.sum()), revenue, int((ends > until).sum())
        )
    return figures

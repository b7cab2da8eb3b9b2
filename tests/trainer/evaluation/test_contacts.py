from churn_core.alerts.outcomes import RawFigures
from churn_core.definitions.cancel import Cancel
from churn_core.definitions.lapse import Lapse
from churn_core.events.identity import Identities
from churn_core.events.notes import Note
from churn_core.times import DAY
from tests.harness.events import alias, day, event, log_of, till
from trainer.evaluation.contacts import contacts_among, raw_figures


def contacted(names, on_day):
    return [Note(name, "contacted", "call", day(on_day)) for name in names]


def test_a_contact_that_was_reopened_under_another_id_does_not_count():
    notes = [Note("new", "reopened", "", day(100.1)), *contacted(["old", "kept"], 100)]
    notes += log_of([alias("old", "new", 95)]).notes
    assert [note.customer for note in contacts_among(notes, Identities.of(notes))] == ["kept"]


def test_raw_figures_count_each_customer_once_for_a_horizon_from_the_first_contact():
    events = [event(name, 90) for name in "abcd"] + till(100, 125)
    events += [event("a", 105, amount=50), event("a", 106, "refund", amount=20), event("b", 121, amount=99)]
    contacts = contacted("abc", 100) + contacted("bd", 110)
    assert raw_figures(contacts, log_of(events), Lapse(20 * DAY)) == {"call": RawFigures(20, 4, 1, 30, 1)}


def test_a_subscriber_who_had_cancelled_before_the_contact_has_not_stayed():
    events = [event(name, 80) for name in "abc"] + [event("a", 90, "cancel"), event("b", 105, "cancel")]
    assert raw_figures(contacted("abc", 100), log_of(events + till(100, 140)), Cancel(30 * DAY))["call"].returned == 1

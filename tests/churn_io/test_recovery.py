from msgspec.structs import replace

from churn_core.alerts.alert import source_of
from churn_core.times import WEEK
from churn_io.customers.recovery import StatusRecovery
from tests.harness.events import an_alert, day, event
from tests.harness.monitor import Monitor


def test_statuses_come_back_from_this_installations_alerts_and_from_no_others(settings, model):
    monitor = Monitor(settings, model, since=100)
    monitor.ingest([event(customer, 99) for customer in ("raised", "cleared", "theirs")])
    monitor.live.context = lambda **_: monitor.context
    ours = [an_alert("raised"), an_alert("cleared", 2), an_alert("cleared"), an_alert("no events", 3)]
    alerts = [*(replace(alert, source=source_of(settings.group)) for alert in ours), an_alert("theirs", 5)]
    for _ in range(2):
        StatusRecovery(monitor.live, settings.group, lambda: alerts).restore_all(day(100) + WEEK)
    ids = ["raised", "cleared", "theirs", "no events"]
    assert monitor.look(ids, lambda found: found.status["sequence"]).tolist() == [1, 2, 0, 3]
    assert monitor.look(ids[:3], lambda found: found.status["at_risk"]).tolist() == [True, False, False]
    # The id with no events is not a customer, and each restored customer is due for a check at once.
    census = monitor.store.customers.census(day(1))
    assert (census.customers, census.timers_due) == (3, 2)

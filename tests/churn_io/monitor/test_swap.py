from collections import Counter

from churn_core.alerts.alert import RAISED
from churn_core.times import DAY, parse_iso
from tests.harness.events import day, regular
from tests.harness.monitor import Monitor


def test_a_swap_repeats_no_alert_and_spreads_those_that_only_it_brings(settings, model):
    monitor = Monitor(settings, model, threshold=0.9)
    newly = [f"c{number}" for number in range(200)]
    monitor.ingest([e for customer in newly for e in regular(customer, 100, every=12)] + regular("gone", 70))
    monitor.tick(105)
    assert [alert.subject for alert in monitor.alerts] == ["gone"]

    monitor.set(epoch=2, threshold=0.001)
    monitor.check([*newly, "gone"])
    assert len(monitor.alerts) == 1
    for today in range(106, 116):
        monitor.tick(today)
    assert sorted(alert.subject for alert in monitor.alerts[1:] if alert.type == RAISED) == sorted(newly)
    each_day = Counter((parse_iso(alert.time) - day(105)) // DAY for alert in monitor.alerts[1:])
    assert sorted(each_day) == [1, 2, 3, 4, 5, 6, 7]
    assert max(each_day.values()) < 50

from collections import Counter

from churn_core.alerts.alert import RAISED
from churn_core.alerts.policy import PolicyChoices
from churn_core.times import DAY, parse_iso
from tests.harness.events import day, regular
from tests.harness.monitor import Monitor


def test_a_swap_repeats_no_alert_and_spreads_those_that_only_it_brings(settings, inactivity_model):
    monitor = Monitor(settings, inactivity_model, threshold=0.9)
    monitor.ingest(regular("gone", 70))
    monitor.tick(104)
    assert [alert.subject for alert in monitor.alerts] == ["gone"]
    # Under these weights the others are in the medium band, and nothing is due for them before day 112.
    newly = [f"c{number}" for number in range(200)]
    monitor.set(choices=PolicyChoices(0.9999))
    monitor.ingest([e for customer in newly for e in regular(customer, 92.5)])
    monitor.tick(105)

    # With the policy's version unchanged, this stands for new weights that put everyone over the threshold.
    monitor.set(epoch=2, choices=PolicyChoices(0.001))
    monitor.check([*newly, "gone"])
    assert len(monitor.alerts) == 1
    for today in range(106, 116):
        monitor.tick(today)
    assert sorted(alert.subject for alert in monitor.alerts[1:] if alert.type == RAISED) == sorted(newly)
    each_day = Counter((parse_iso(alert.time) - day(105)) // DAY for alert in monitor.alerts[1:])
    assert sorted(each_day) == [1, 2, 3, 4, 5, 6, 7]
    assert max(each_day.values()) < 50

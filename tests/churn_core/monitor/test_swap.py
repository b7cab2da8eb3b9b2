from collections import Counter

from churn_core.alerts.alert import RAISED
from churn_core.times import DAY, parse_iso
from tests.harness.events import day, regular
from tests.harness.monitor import Desk


def test_a_swap_repeats_no_alert_and_spreads_those_that_only_it_brings(settings, model):
    desk = Desk(settings, model, threshold=0.9)
    newly = [f"c{number}" for number in range(200)]
    desk.ingest([e for customer in newly for e in regular(customer, 100, every=12)] + regular("gone", 70))
    desk.tick(105)
    assert [alert.subject for alert in desk.alerts] == ["gone"]

    desk.set(epoch=2, threshold=0.001)
    desk.check([*newly, "gone"])
    assert len(desk.alerts) == 1
    for today in range(106, 116):
        desk.tick(today)
    assert sorted(alert.subject for alert in desk.alerts[1:] if alert.type == RAISED) == sorted(newly)
    each_day = Counter((parse_iso(alert.time) - day(105)) // DAY for alert in desk.alerts[1:])
    assert sorted(each_day) == [1, 2, 3, 4, 5, 6, 7]
    assert max(each_day.values()) < 50

import numpy as np
import pytest

from churn_core.alerts.scores import STAGE_NAMES
from churn_core.monitor.table import rows_of
from churn_core.times import format_iso
from churn_io.customers import erasure, worklist
from churn_io.customers.lookup import look_up
from churn_io.customers.samples import read_trends
from churn_io.customers.transaction import read
from churn_io.customers.worklist import NO_OWNER, STAGES, Filters, Worklist, live_rows
from tests.harness.events import day, event, regular
from tests.harness.monitor import Monitor

NAMES = [f"Müller-{number:03}" for number in range(200)]


def details(number):
    return {
        "name": f"Zoë {number}",
        "owner": "Sam" if number % 4 else None,
        "region": "north" if number % 7 < 2 else "south",
    }


@pytest.fixture
def monitor(settings, model):
    """Those in the north stopped ordering first."""
    monitor = Monitor(settings, model)
    orders = [(n, e) for n, name in enumerate(NAMES) for e in regular(name, 93 + 5 * (n % 7), 3 + n % 5, 3 + n % 9)]
    monitor.ingest([{**order, "amount": 300.0 - number} for number, order in orders])
    monitor.ingest([event(name, 0, "details", details=details(number)) for number, name in enumerate(NAMES)])
    for on_day in (105, 112, 119, 125):
        monitor.tick(on_day)
    return monitor


def everyone(monitor):
    return read(
        monitor.store, NAMES, monitor.context, lambda found: rows_of(found, monitor.context, monitor.context.clock)
    )


def selected(monitor, **filters):
    filters = Filters(**filters)
    return Worklist(monitor.store, monitor.context, filters.stage).select(filters).ids()


@pytest.mark.parametrize("stage", STAGES)
def test_each_stages_list_has_its_customers_by_what_can_be_kept_and_agrees_with_their_pages(
    monitor, monkeypatch, stage
):
    monkeypatch.setattr(worklist, "RECORDS_AT_ONCE", 7)
    theirs = sorted(
        (row for row in everyone(monitor) if row.stage == stage), key=lambda r: (-r.value_at_risk, r.customer_id)
    )
    assert len(theirs) > 10
    assert selected(monitor, stage=stage, sort="value") == [row.customer_id for row in theirs]
    theirs.sort(key=lambda row: -row.priority)
    assert selected(monitor, stage=stage) == [row.customer_id for row in theirs]
    for row in live_rows(
        monitor.store, monitor.context, [row.customer_id for row in theirs[::9]], stage, with_reasons=True
    ):
        page = look_up(monitor.store, monitor.context, row.customer_id)
        assert (page.risk, page.days_left, page.name) == (pytest.approx(row.risk, abs=2e-6), row.days_left, row.name)
        assert row.reason


def test_filters_and_orders_choose_what_they_say(monitor):
    rows = {row.customer_id: row for row in everyone(monitor) if row.stage == "at_risk"}
    numbers = {customer: NAMES.index(customer) for customer in rows}
    assert set(selected(monitor, owner=NO_OWNER)) == {c for c, n in numbers.items() if n % 4 == 0} != set()
    assert (
        set(selected(monitor, owner="Sam", segment="region=north"))
        == {c for c, n in numbers.items() if n % 4 and n % 7 < 2}
        != set()
    )
    assert (
        set(selected(monitor, search="ZOE\u0308 1"))
        == {c for c, n in numbers.items() if str(n).startswith("1")}
        != set()
    )
    days = [rows[customer].days_left for customer in selected(monitor, sort="days_left")]
    assert days == sorted(days) != days[::-1]


def test_work_stands_until_the_snooze_ends_or_the_customer_orders_again(monitor):
    def states():
        return [look_up(monitor.store, monitor.context, name).work for name in (called, snoozed, dismissed, reopened)]

    called, snoozed, dismissed, reopened = selected(monitor, sort="days_left")[-4:]
    risk = monitor.risks([called], 125)
    monitor.ingest(
        [
            event(called, 124, "contacted", campaign="calls"),
            event(snoozed, 124, "churnwatch.snoozed", until=format_iso(day(127))),
            event(reopened, 124.5, "churnwatch.reopened"),
            *(event(name, 124, "churnwatch.dismissed") for name in (dismissed, reopened)),
        ]
    )
    assert states() == ["contacted", "snoozed", "dismissed", "open"]
    assert (selected(monitor, work="snoozed"), called in selected(monitor, work="open")) == ([snoozed], False)
    assert monitor.risks([called], 125) == pytest.approx(risk, abs=1e-5)
    monitor.ingest([event(dismissed, 126)])
    monitor.tick(128)
    assert states() == ["contacted", "open", "open", "open"]
    assert [alert.trigger for alert in look_up(monitor.store, monitor.context, dismissed).alerts] == [
        "silence",
        "order",
    ]


def test_whoever_is_forgotten_leaves_nothing_under_their_id(monitor):
    gone = [selected(monitor, stage=stage)[0] for stage in STAGES]
    for customer in gone:
        erasure.forget(monitor.live, customer)
    client, group = monitor.store.redis.client, monitor.store.keys.group
    readers = {b"hash": client.hgetall, b"zset": lambda key: client.zrange(key, 0, -1)}
    stored = repr([readers[client.type(key)](key) for key in client.keys(f"{group}:*") if client.type(key) in readers])
    assert [name for name in NAMES if name[-5:] not in stored] == sorted(gone)


def test_the_trends_count_each_stage_as_the_lists_do_and_name_the_worst_segment(monitor):
    trends, rows = read_trends(monitor.store, monitor.context), everyone(monitor)
    for stage in STAGE_NAMES.values():
        theirs = [row.usual_spend for row in rows if row.stage == stage]
        total = trends.weeks[-1].stages[stage]
        assert (total.customers, total.value) == (len(theirs), pytest.approx(np.sum(theirs), rel=1e-4))
    lapsed = [week.stages["lapsed"].customers for week in trends.weeks]
    assert trends.moves["Lapsed"].customers == lapsed[-1] - lapsed[-2] > 0
    assert (trends.worst_segments[0].value, trends.renewals, trends.sample) == ("north", [], None)


def test_for_subscribers_the_trends_give_monthly_value_and_the_coming_renewals(settings, subscription_model):
    monitor = Monitor(settings, subscription_model, threshold=0.99)
    monitor.ingest(
        [
            event("monthly", 0, "signup", subscription_id="a", amount=30, period="1mo"),
            event("yearly", 0, "signup", subscription_id="b", amount=120, period="1y"),
            event("gone", 0, "signup", subscription_id="c", amount=50, period="1mo"),
            event("gone", 48, "cancel", subscription_id="c"),
        ]
    )
    monitor.tick(50)
    trends = read_trends(monitor.store, monitor.context)
    assert (trends.monthly_value, [week.all.value for week in trends.renewals]) == (40, [0, 30, 0, 0])
    assert (trends.moves["Lapsed"].customers, trends.moves["Lapsed"].value) == (1, 50)

import pytest

from churn_io.monitor import listing
from churn_io.monitor.listing import Filters, Listing
from churn_io.monitor.lookup import look_up
from churn_io.store import at_risk
from tests.harness.events import regular
from tests.harness.monitor import Monitor

NAMES = [f"Müller-{number:03}@example.com" for number in range(200)]


@pytest.fixture
def monitor(settings, model):
    monitor = Monitor(settings, model)
    orders = [(n, e) for n, name in enumerate(NAMES) for e in regular(name, 100 + n % 7, 3 + n % 5, 3 + n % 9)]
    monitor.ingest([{**order, "amount": 300.0 - number} for number, order in orders])
    monitor.tick(125)
    return monitor


def test_the_list_is_by_todays_value_at_risk_and_agrees_with_each_customers_page(monitor, monkeypatch):
    monkeypatch.setattr(listing, "RECORDS_AT_ONCE", 7)
    monitor.set(clock=monitor.context.clock + 86_400_000)
    rows = list(Listing(monitor.store, monitor.context, Filters()))
    assert len(rows) > 150
    assert [row.value_at_risk for row in rows] == sorted((row.value_at_risk for row in rows), reverse=True)
    for row in rows[::20]:
        assert look_up(monitor.store, monitor.context, row.customer_id).risk == pytest.approx(row.risk, abs=2e-6)


def test_the_start_or_the_end_of_an_id_is_found_without_a_pass_over_the_list(monitor, monkeypatch):
    monkeypatch.setattr(at_risk.AtRiskIndex, "by_spend", lambda _: iter(()))
    for text in ("MÜLLER-198", "198@Example.com"):
        assert [name for name, _ in monitor.store.at_risk.search(text)] == [NAMES[198]]


def test_whoever_lapses_leaves_the_list_and_its_search(monitor):
    monitor.tick(200)
    client = monitor.store.redis.client
    assert not [key for keys in monitor.store.keys.shards for key in (keys.listed, keys.search) if client.exists(key)]

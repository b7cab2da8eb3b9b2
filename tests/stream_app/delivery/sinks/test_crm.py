import json
import re
import sys
from pathlib import Path

import pytest

from churn_core.errors import UserError
from churn_io.settings import Settings, load_settings
from stream_app.delivery import sinks
from stream_app.delivery.destinations import destinations_of
from tests.harness.delivery import Outlet, alert_about

MANUAL = (Path(__file__).parents[4] / "docs/contributing.md").read_text()


@pytest.fixture
def acme(tmp_path, monkeypatch):
    """The manual's example of a new CRM, as one more file among the sinks."""
    (tmp_path / "acme.py").write_text(re.search(r"## Adding a CRM.*?```python\n(.*?)```", MANUAL, re.S)[1])
    monkeypatch.setattr(sinks, "__path__", [*sinks.__path__, str(tmp_path)])
    yield
    del sys.modules[f"{sinks.__name__}.acme"]


def test_a_crm_that_is_added_as_one_file_is_sent_alerts(acme, database, vendors, monkeypatch):
    monkeypatch.setenv("CHURNWATCH_DESTINATIONS", json.dumps({"acme": {"key": "s3cret", "url": vendors.url}}))
    monkeypatch.setenv("CHURNWATCH_ROUTES", json.dumps([{"to": "acme", "min_value": 100}]))
    large = alert_about("c1", email="ann@example.com", value_at_risk=500)
    outlet = Outlet(database, load_settings()).send(large, alert_about("bo@example.com", value_at_risk=5))
    (call,) = vendors.calls
    assert (call.path, call.headers["authorization"]) == ("/contacts", "Bearer s3cret")
    assert (call.payload["email"], call.payload["churnwatch_status"]) == ("ann@example.com", "at_risk")
    assert outlet.counts() == {"sent": 1, "unrouted": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'acme'.*missing required field `key`"),
        ({"key": "s3cret", "uri": "x"}, "Did you mean url"),
        ({"key": "Bearer s3cret"}, "destinations.acme.key must be the key alone"),
    ],
)
def test_a_mistake_in_a_new_crms_options_is_named_without_its_key(acme, options, message):
    with pytest.raises(UserError, match=message) as raised:
        destinations_of(Settings(destinations={"acme": options}))
    assert "s3cret" not in str(raised.value)

import json
from datetime import datetime
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from segment.analytics import Client

from churn_io.clock import wall_clock
from churn_io.settings import Settings
from churn_io.sources.topics import TopicReader
from stream_app.delivery.sinks.segment import SETTINGS_URLS
from tests.harness.delivery import alert_about


@pytest.mark.parametrize("customer_is", ["user", "account"])
def test_a_raise_is_the_call_that_segments_sdk_makes_and_is_no_activity_if_it_comes_back(outlet, vendors, customer_is):
    alert = alert_about("c1", email="ann@example.com", segments={"plan": "gold"})
    outlet("segment", customer_is=customer_is).send(alert)
    (call,) = vendors.calls[0].payload["batch"]
    who = {"user_id": "c1", "context": {"active": False}}
    if customer_is == "account":
        who = {"anonymous_id": "churnwatch-c1", "context": {"active": False, "groupId": "c1"}}
    sdk, time = (
        Client("segment-s3cret", host=f"{vendors.url}/segment", sync_mode=True),
        datetime.fromisoformat(alert.time),
    )
    sdk.track(event="Churn Risk Raised", properties=call["properties"], timestamp=time, message_id=alert.id, **who)

    def essence(request):
        message = {name: value for name, value in request.payload["batch"][0].items() if value}
        message["context"].pop("library", None)
        message["timestamp"] = datetime.fromisoformat(message["timestamp"])
        headers = request.headers["authorization"], request.headers["content-type"]
        return request.path, headers, request.payload["writeKey"], message

    ours, theirs = map(essence, vendors.calls)
    assert ours == theirs
    assert {"email": "ann@example.com", "segment_plan": "gold", "backfill": False}.items() <= call["properties"].items()

    record = SimpleNamespace(value=json.dumps(call).encode(), key=None, headers=())
    reader = TopicReader(Settings(customer_is=customer_is))
    log, rejected = reader.read({TopicPartition("t", 0): [record]}, wall_clock())
    assert (len(log.rows), rejected) == (0, [])


def test_the_longest_details_fit_in_one_call(outlet, vendors):
    text = "\x01" * 5000
    outlet("segment").send(alert_about("c1", name=text, owner=text, segments={f"s{n}": text for n in range(500)}))
    assert 20_000 < int(vendors.calls[0].headers["content-length"]) < 32_000


@pytest.mark.parametrize(("status", "check", "sent"), [(404, True, 0), (404, False, 1), (200, True, 1), (503, True, 1)])
def test_alerts_wait_if_segment_does_not_know_the_write_key(outlet, vendors, monkeypatch, status, check, sent):
    monkeypatch.setitem(SETTINGS_URLS, f"{vendors.url}/segment", f"{vendors.url}/settings")
    vendors.answer = lambda call: (status if call.method == "GET" else 200,)
    segment = outlet("segment", segment_check_key=check)
    segment.send(alert_about("c1"), until=lambda: segment.sender.blocked_reason or "sent" in segment.counts())
    assert [call.path for call in vendors.to("settings")] == ["/settings/v1/projects/segment-s3cret/settings"] * check
    assert [c.payload["batch"][0]["properties"]["marketing_consent"] for c in vendors.to("segment")] == [
        "unknown"
    ] * sent
    assert ("CHURNWATCH_SEGMENT_KEY must be" in (segment.sender.blocked_reason or "")) == (not sent)

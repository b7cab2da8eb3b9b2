from datetime import datetime
from functools import partial
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from churn_core.times import DAY, format_iso
from churn_io.clock import wall_clock
from churn_io.settings import Settings
from churn_io.store.keys import digest_of
from churn_io.tombstones import Tombstone
from stream_app.delivery.sinks.klaviyo import KlaviyoSink
from tests.harness.delivery import Outlet, alert_about

ANN = "ann@example.com"


@pytest.fixture
def careful(outlet, vendors):
    """Klaviyo under default settings, in an account that has a profile for Ann alone."""

    def answer(call):
        if call.method == "POST":
            return (202,)
        known = parse_qs(urlsplit(call.path).query)["filter"] == [f'equals(email,"{ANN}")']
        return 200, {"data": [{"type": "profile", "id": "01ANN"}] * known}

    vendors.answer = answer
    return Outlet(outlet.database, Settings(**vendors.settings("klaviyo")))


@pytest.fixture
def outlet(outlet, database):
    """Klaviyo with leave to create profiles, so that each event names its address."""
    creating = partial(outlet, klaviyo_create_profiles=True)
    creating.database = database
    return creating


def events(vendors):
    return [call.payload["data"]["attributes"] for call in vendors.to("klaviyo", "POST")]


def profiles(vendors):
    return [event["profile"]["data"]["attributes"] for event in events(vendors)]


def statuses(vendors):
    return [(profile["email"], profile["properties"]["churnwatch_status"]) for profile in profiles(vendors)]


def essence(value, name=None):
    """The SDK writes out every unset field as null, and a time with more digits."""
    if isinstance(value, dict):
        return {key: essence(each, key) for key, each in value.items() if each is not None}
    return datetime.fromisoformat(value) if name == "time" else value


def test_a_raise_is_the_request_that_klaviyos_sdk_makes_from_its_own_models(outlet, vendors):
    from klaviyo_api import KlaviyoAPI
    from openapi_client.models.event_create_query_v2 import EventCreateQueryV2

    vendors.answer = lambda call: (202,)
    alert = alert_about("c1", name="Ann Ø", email=" Ann@Example.com", owner="Bo", segments={"plan": "gold"})
    outlet("klaviyo").send(alert)
    # The models drop any field that they do not know, and refuse one of the wrong type.
    sdk = KlaviyoAPI("klaviyo-s3cret", test_host=f"{vendors.url}/klaviyo", max_retries=0)
    sdk.Events.create_event(EventCreateQueryV2.from_dict(vendors.calls[0].payload))
    ours, theirs = vendors.calls
    assert (ours.method, ours.path, essence(ours.payload)) == (theirs.method, theirs.path, essence(theirs.payload))
    assert KlaviyoSink.default_url == KlaviyoAPI("unused").configuration.host
    for header in ("authorization", "revision", "content-type", "accept"):
        assert ours.headers[header] == theirs.headers[header]
    event = events(vendors)[0]
    assert (event["unique_id"], event["backfill"], statuses(vendors)[0]) == (alert.id, False, (ANN, "at_risk"))
    assert {"name": "Ann Ø", "owner": "Bo", "segment_plan": "gold"}.items() <= event["properties"].items()
    assert {type(value) for value in event["properties"].values()} <= {str, int, float}


@pytest.mark.parametrize("external_ids", [False, True])
def test_a_customer_with_no_address_makes_no_profile_unless_external_ids_are_asked_for(outlet, vendors, external_ids):
    alerts = alert_about(ANN, value=9), alert_about("c2", value=1, email="n/a")
    klaviyo = outlet("klaviyo", klaviyo_external_ids=external_ids).send(*alerts)
    known_by = {(key, profile[key]) for profile in profiles(vendors) for key in profile.keys() - {"properties"}}
    assert known_by == {("email", ANN), *[("external_id", "c2")] * external_ids}
    assert klaviyo.counts() == ({"sent": 2} if external_ids else {"sent": 1, "unmatched": 1})


def test_old_alerts_at_a_first_start_trigger_no_flow_and_use_no_budget(outlet, vendors):
    old = [alert_about(f"{n}@example.com", value=99, time=format_iso(wall_clock() - 2 * DAY)) for n in range(3)]
    outlet("klaviyo", daily_budget=1).send(*old, new := alert_about(ANN))
    assert {e["unique_id"]: e["backfill"] for e in events(vendors)} == {new.id: False} | {a.id: True for a in old}


def test_an_alert_that_is_read_days_late_still_triggers_flows(outlet, vendors, database):
    outlet("klaviyo")
    database.execute("UPDATE sinks SET started_at = started_at - ?", [10 * DAY])
    outlet("klaviyo").send(alert_about(ANN, time=format_iso(wall_clock() - 5 * DAY)))
    assert [event["backfill"] for event in events(vendors)] == [False]


@pytest.mark.parametrize("order", ["clear first", "raise first", "together", "no raise"])
def test_after_a_merge_the_one_profile_is_at_risk_only_if_the_new_id_is(outlet, vendors, order):
    klaviyo = outlet("klaviyo").send(alert_about("old", email=ANN))
    clear, again = alert_about("old", 2, trigger="merged", merged_into="new"), alert_about("new", email=ANN)
    rounds = {"clear first": [[clear], [again]], "raise first": [[again], [clear]], "together": [[clear, again]]}
    for alerts in rounds.get(order, [[clear]]):
        klaviyo.send(*alerts)
    assert statuses(vendors)[-1] == (ANN, "merged" if order == "no raise" else "at_risk")


def test_a_clear_goes_to_its_raises_profile_after_which_the_queue_keeps_no_address(outlet, vendors, database):
    outlet("klaviyo").send(alert_about("c1", email=ANN)).send(alert_about("c1", 2, email="new@example.com"))
    assert statuses(vendors) == [(ANN, "at_risk"), (ANN, "order")]
    assert "example.com" not in str(database.execute("SELECT * FROM deliveries").fetchall())


def test_forgetting_erases_the_details_of_a_raise_that_was_sent_and_is_still_open(outlet, tmp_path):
    def on_disk():
        content = b"".join(path.read_bytes() for path in tmp_path.iterdir())
        return [text for text in (ANN, "Ann Smith", "customer-1", "s3cret") if text.encode() in content]

    klaviyo = outlet("klaviyo").send(alert_about("customer-1", email=ANN, name="Ann Smith"))
    assert on_disk() == [ANN, "Ann Smith", "customer-1"]
    tombstone = Tombstone(shard=0, before=wall_clock() + 1, sequence=1)
    assert klaviyo.erasures.add({digest_of("g", b"customer-1"): tombstone}, wall_clock()) == 0
    assert (on_disk(), klaviyo.counts()) == ([], {"sent": 1})


def test_invalid_profiles_and_events_are_tried_once_and_hold_up_no_others(outlet, vendors):
    pointers = {"bad": "/data/attributes/profile/data/attributes/email", "odd": "/data/attributes/time"}

    def answer(call):
        pointer = pointers.get(call.payload["data"]["attributes"]["properties"]["customer_id"][:3])
        return (400, {"errors": [{"code": "invalid", "source": {"pointer": pointer}}]}) if pointer else (202,)

    vendors.answer = answer
    alerts = [alert_about(f"{name}{n}@example.com") for name in ("bad", "odd", "good") for n in range(10)]
    klaviyo = outlet("klaviyo").send(*alerts)
    assert (klaviyo.counts(), len(vendors.calls)) == ({"sent": 10, "parked": 10, "unmatched": 10}, 30)

    # Once its clear has gone, a parked raise must not follow it.
    pointers.clear()
    klaviyo.send(alert_about("odd0@example.com", 2))
    assert klaviyo.queue.unpark() == 9


def test_by_default_only_a_profile_that_exists_is_reached_and_by_its_id_as_the_sdk_would(careful, vendors):
    from klaviyo_api import KlaviyoAPI
    from openapi_client.models.event_create_query_v2 import EventCreateQueryV2

    careful.send(alert_about(ANN, marketing_consent="yes", phone="+1 555 0100", last_bought="Tea"))
    look_up, sent = vendors.calls
    careful.send(alert_about("stranger+1@example.com")).send(
        alert_about(ANN, 2), alert_about("stranger+1@example.com", 2)
    )
    assert careful.counts() == {"sent": 2, "unmatched": 2}
    assert [event["profile"]["data"]["id"] for event in events(vendors)] == ["01ANN"] * 2
    assert [set(profile) for profile in profiles(vendors)] == [{"properties"}] * 2
    details = "marketing_consent", "phone", "last_bought"
    assert [[profile["properties"][f"churnwatch_{name}"] for name in details] for profile in profiles(vendors)] == [
        ["yes", "+1 555 0100", "Tea"],
        ["unknown", "", ""],
    ]
    assert [event["properties"]["marketing_consent"] for event in events(vendors)] == ["yes", "unknown"]

    sdk = KlaviyoAPI("klaviyo-s3cret", test_host=f"{vendors.url}/klaviyo", max_retries=0)
    sdk.Profiles.get_profiles_without_preload_content(filter=f'equals(email,"{ANN}")')
    sdk.Events.create_event(EventCreateQueryV2.from_dict(sent.payload))
    assert unquote(vendors.calls[-2].path) == unquote(look_up.path)
    assert essence(vendors.calls[-1].payload) == essence(sent.payload)


@pytest.mark.parametrize("answer", [(403,), (404,), (500,), (200, "a proxy's page")])
def test_a_look_up_that_fails_creates_no_profile_and_loses_no_alert(careful, vendors, answer):
    working, vendors.answer = vendors.answer, lambda call: answer
    careful.send(alert_about(ANN), until=lambda: careful.sender._retries.failing_since)
    assert (careful.counts(), events(vendors)) == ({"waiting": 1}, [])
    assert ("profiles:read" in (careful.sender.blocked_reason or "")) == (answer == (403,))
    vendors.answer = working
    assert careful.send().counts() == {"sent": 1}


def closing(raised, sequence, **data):
    return alert_about(raised.subject, sequence, alert_id=raised.id, merged_into="new", **data)


def test_a_return_under_a_new_id_and_address_clears_the_profile_that_was_raised(outlet, vendors):
    raised = alert_about("old", email=ANN)
    outlet("klaviyo").send(raised).send(closing(raised, 6, email="new@example.com"))
    assert statuses(vendors) == [(ANN, "at_risk"), (ANN, "order")]


def test_the_clear_of_a_former_id_does_not_undo_a_later_raise_that_overtook_it(outlet, vendors):
    raised = alert_about("old", email=ANN)
    outlet("klaviyo").send(raised).send(closing(raised, 2, email=ANN), alert_about("new", 3, email=ANN))
    assert statuses(vendors)[-1] == (ANN, "at_risk")


@pytest.mark.parametrize("address", [ANN, "other@example.com"])
def test_two_open_alerts_that_are_joined_leave_one_profile_at_risk_until_the_return(outlet, vendors, address):
    joined = alert_about("old", email=address)
    klaviyo = outlet("klaviyo").send(joined, alert_about("new", email=ANN))
    klaviyo.send(closing(joined, 4, trigger="merged", email=ANN))
    assert dict(statuses(vendors)) == {address: "merged"} | {ANN: "at_risk"}
    klaviyo.send(alert_about("new", 2, email=ANN))
    assert dict(statuses(vendors)) == {address: "merged"} | {ANN: "order"}

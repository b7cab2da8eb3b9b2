import json
from zoneinfo import ZoneInfo

import pytest

from churn_core.errors import BadEvent
from churn_core.events.log import LogBuilder
from churn_core.events.message import Message, decode
from churn_core.events.rows import CANCEL, ORDER, REFUND, SIGNUP
from churn_core.times import parse_iso

NOW = parse_iso("2026-03-02")
MOMENT = 1_772_357_400_000  # 2026-03-01T09:30:00Z


def read(zone="UTC", **fields):
    builder = LogBuilder(NOW, ZoneInfo(zone))
    builder.add(decode(json.dumps({"customer_id": "c", "timestamp": MOMENT, **fields}).encode()))
    return builder.build()


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-01T09:30:00Z",
        "2026-03-01 09:30",
        "2026-03-01T10:30:00+01:00",
        "20260301T093000Z",
        "2026-03-01t09:30:00z",
        "2026-03-01T09:29:59.999999999Z",
        MOMENT,
        MOMENT // 1000,
        MOMENT / 1000,
        str(MOMENT),
        f" {MOMENT // 1000} ",
    ],
)
def test_every_spelling_of_a_moment_reads_alike(written):
    assert read(timestamp=written).rows["time"] == MOMENT


def test_a_time_with_no_offset_is_in_the_configured_zone():
    assert read("Europe/Berlin", timestamp="2026-03-01T10:30:00").rows["time"] == MOMENT
    assert read("Europe/Berlin", timestamp="2026-03-01T09:30:00Z").rows["time"] == MOMENT


@pytest.mark.parametrize(
    ("written", "meant"),
    [("007", "007"), (42, "42"), (42.0, "42"), (98765432109876543210, "98765432109876543210")],
)
def test_ids_are_text(written, meant):
    assert read(customer_id=written).customers == [meant]


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({}, ORDER),
        ({"type": "Order "}, ORDER),
        ({"amount": -5}, REFUND),
        ({"type": "CANCEL."}, CANCEL),
        ({"type": "Signed Up"}, SIGNUP),
    ],
)
def test_types_with_a_meaning_are_recognised(fields, kind):
    assert read(**fields).rows["kind"] == kind


def test_an_event_with_no_id_is_known_by_its_content_however_that_is_spelt():
    spelt_otherwise = read(timestamp="2026-03-01T09:30:00Z", amount="5.0", type="order", unknown=[1])
    assert read(amount=5).rows["id"] == spelt_otherwise.rows["id"] != read(amount=6).rows["id"]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"customer_id": None}, "missing_id"),
        ({"customer_id": True}, "bad_field"),
        ({"customer_id": 1.5e300}, "bad_field"),
        ({"customer_id": "x" * 257}, "oversized"),
        ({"timestamp": None}, "bad_timestamp"),
        ({"timestamp": 0}, "bad_timestamp"),
        ({"timestamp": "nan"}, "bad_timestamp"),
        ({"timestamp": "-inf"}, "bad_timestamp"),
        ({"timestamp": "0001-01-01T00:00:00+05:00"}, "bad_timestamp"),
        ({"timestamp": "2026-02-30"}, "bad_timestamp"),
        ({"timestamp": "2026-03-04"}, "future_timestamp"),
        ({"timestamp": 10**400}, "future_timestamp"),
        ({"amount": "NaN"}, "bad_number"),
        ({"amount": 1e300}, "bad_number"),
        ({"quantity": "two"}, "bad_number"),
        ({"type": "profile"}, "bad_field"),
        ({"type": "profile", "traits": {str(n): n for n in range(65)}}, "oversized"),
    ],
)
def test_a_bad_event_is_refused_with_its_reason(fields, reason):
    with pytest.raises(BadEvent) as refusal:
        read(**fields)
    assert refusal.value.reason == reason


def test_a_refused_event_leaves_nothing_in_the_log():
    builder = LogBuilder(NOW)
    for kind, event_id, traits in [("profile", "e", {"plan": "gold", "x" * 257: 1}), ("view", "\ud800", None)]:
        with pytest.raises(ValueError, match=r"longer than|surrogates"):
            builder.add(Message("c", MOMENT, kind, event_id, traits=traits))
    log = builder.build()
    assert (len(log), log.customers, log.names, log.values) == (0, [], {}, {})

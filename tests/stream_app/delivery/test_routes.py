import json

import pytest

from churn_core.errors import UserError
from churn_io.settings import Settings, load_settings
from stream_app.delivery.destinations import channels_of, destinations_of
from stream_app.delivery.routes import Routes, read_routes
from tests.harness.delivery import alert_about, produce_alerts
from tests.harness.installation import wait_for

HOOK = {"webhook_url": "http://127.0.0.1:1/s3cret"}
SLACK = {"slack_url": "http://127.0.0.1:1/s3cret"}
ALERTS = {
    "small": alert_about("a", value_at_risk=99.99),
    "large": alert_about("b", value_at_risk=100, owner="Ana", segments={"Plan": "Gold"}),
    "lapsed": alert_about("c", value_at_risk=5, stage="lapsed", owner="Bo"),
    "cancelled": alert_about("d", 2, value_at_risk=5, stage="lapsed", trigger="cancel"),
    "merged": alert_about("e", 2, stage="lapsed", trigger="merged"),
    "back": alert_about("f", 2, value_at_risk=5),
}


@pytest.mark.parametrize(
    ("routes", "chosen"),
    [
        ([], "small large lapsed"),
        ([{"min_value": 100}], "large"),
        ([{"below_value": 100}], "small lapsed"),
        ([{"owner": ["ana", "bo"], "below_value": 100}], "lapsed"),
        ([{"owner": ""}, {"segment": {"plan": "gold"}}], "small large"),
        ([{"stage": "at_risk"}], "small large"),
        ([{"stage": "lapsed"}], "lapsed cancelled"),
        ([{"stage": "active"}], "back"),
    ],
)
def test_what_routes_choose(routes, chosen):
    own = Routes(read_routes([{"to": "slack"} | route for route in routes], ["slack"]), "slack")
    assert [name for name, alert in ALERTS.items() if own.wants(alert)] == chosen.split()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (SLACK | {"routes": [{"to": "slak"}]}, "Route 1: 'slak' is not a destination.*Did you mean slack"),
        (SLACK | {"routes": [{"to": "slack"}, {"to": "klaviyo"}]}, "Route 2: 'klaviyo' is not a destination"),
        (SLACK | {"routes": [{"to": "slack", "onwer": "a"}]}, "Did you mean owner"),
        (SLACK | {"routes": [{"to": "slack", "stage": "slipping"}]}, "not a stage that alerts announce"),
        (SLACK | {"routes": [{"to": "slack", "owner": []}]}, "empty list"),
        (SLACK | {"routes": [{"to": "slack", "min_value": "lots"}]}, "min_value"),
        (SLACK | {"routes": [{"to": "slack", "min_value": 5, "below_value": 5}]}, "less than"),
        (SLACK | {"routes": [{"owner": "a"}]}, "missing required field `to`"),
        ({"destinations": {"a": {"slack": "s3cret"}}}, "Did you mean slack_url"),
        ({"destinations": {"a": SLACK | HOOK}}, "either"),
        ({"destinations": {"klaviyo": SLACK}}, "name of its own"),
        ({"destinations": {"a": HOOK}}, "Set destinations.a.webhook_secret"),
        (HOOK, "Set CHURNWATCH_WEBHOOK_SECRET.*Or set CHURNWATCH_WEBHOOK_AUTH_HEADER"),
        (HOOK | {"webhook_auth_header": "Bearer s3cret"}, "whole header"),
        (HOOK | {"webhook_auth_header": "A: s3cret\nB: c"}, "whole header"),
        (HOOK | {"webhook_auth_header": "A: b", "webhook_secret": "s3cret"}, "Set CHURNWATCH_WEBHOOK_SECRET"),
        ({"webhook_url": "http://u:s3cret@127.0.0.1:1", "webhook_auth_header": "Authorization: b"}, "login"),
        ({"hubspot_key": "Bearer s3cret"}, "CHURNWATCH_HUBSPOT_KEY must be the key alone"),
        ({"segment_key": "s3cret", "segment_url": "127.0.0.1"}, "CHURNWATCH_SEGMENT_URL must begin"),
        ({}, "nowhere to deliver"),
    ],
)
def test_a_mistake_is_named_at_the_start_without_any_secret(settings, message):
    with pytest.raises(UserError, match=message) as raised:
        destinations_of(Settings(**settings))
    assert "s3cret" not in str(raised.value)


def test_routes_come_from_the_file_and_their_secrets_may_come_from_a_variable(tmp_path, monkeypatch):
    (tmp_path / "churnwatch.toml").write_text('[[routes]]\nto = "ana"\nowner = "Ana"\nmin_value = 100\n')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHURNWATCH_DESTINATIONS", json.dumps({"ana": SLACK}))
    ((sink, routes),) = destinations_of(settings := load_settings())
    assert (sink.name, [name for name, alert in ALERTS.items() if routes.wants(alert)]) == ("ana", ["large"])
    assert "s3cret" not in repr(settings)


def test_a_digest_names_people_as_text_and_lists_the_clears_that_a_route_asks_for(outlet, vendors):
    slack = outlet(slack_url=f"{vendors.url}/slack", routes=[{"to": "slack", "stage": ["at_risk", "lapsed"]}])
    ann = alert_about(
        "c1", value_at_risk=40, name="Ann\n<!here>", email="a&b@example.com", owner="<@U1>", summary="Hm."
    )
    slack.send(ann, alert_about("gone", 2, stage="lapsed", trigger="cancel", summary="Cancelled."), ALERTS["back"])
    assert vendors.calls[0].payload["text"].splitlines() == [
        "1 newly at risk, with 40.00 of spend at stake:",
        "• Ann &lt;!here&gt; (a&amp;b@example.com), owner &lt;@U1&gt;: risk 50%, 40.00 at stake. Hm.",
        "1 cleared:",
        "• gone: Cancelled.",
    ]


def test_a_digest_has_links_phone_numbers_and_the_currency(outlet, vendors):
    slack = outlet(slack_url=f"{vendors.url}/slack", console_url="https://churn.example/", currency="EUR")
    slack.send(alert_about("a|b>", value_at_risk=40, name="Ann>", email="a@b.example", phone="555 0100", summary="Hm"))
    assert vendors.calls[0].payload["text"].splitlines() == [
        "1 newly at risk, with 40 EUR of spend at stake:",
        "• <https://churn.example/customer?id=a%7Cb%3E|Ann&gt;> (a@b.example, 555 0100): risk 50%, 40 EUR at stake. Hm",
        "<https://churn.example/|Open the worklist>",
    ]


def test_notices_go_to_every_channel_but_one_that_is_routed_by_owner():
    routes = [{"to": ["ana", "klaviyo"], "owner": "Ana"}, {"to": "large", "min_value": 5}]
    destinations = {"ana": SLACK, "large": SLACK, "box": {"mail_to": "a@b.example"}}
    assert [sink.name for sink in channels_of(Settings(**SLACK, routes=routes, destinations=destinations))] == [
        "slack",
        "large",
    ]


def test_the_process_routes_each_raise_and_its_clear_follows_it_whatever_has_changed(site, vendors):
    refusing = {"segment"}
    vendors.answer = lambda call: (401 if call.path.split("/")[1] in refusing else 200,)
    routes = [
        {"to": "klaviyo", "below_value": 100},
        {"to": "hubspot", "min_value": 100},
        {"to": "ana", "owner": "Ana"},
        {"to": "win-back", "stage": "lapsed"},
    ]
    hooks = {
        name: {"webhook_url": f"{vendors.url}/{name}", "webhook_auth_header": "X-Key: s3cret"}
        for name in ("ana", "win-back")
    }
    settings = vendors.settings("klaviyo", "hubspot", "segment") | {"klaviyo_create_profiles": True}
    deliver = site.start("deliver", routes=json.dumps(routes), destinations=json.dumps(hooks), **settings)
    wait_for(lambda: deliver.get("/readyz")[0] == 200, lambda: deliver.log)

    def received():
        return {
            "klaviyo": [c.payload["data"]["attributes"]["properties"]["customer_id"] for c in vendors.to("klaviyo")],
            "hubspot": [c.path.rpartition("/")[2].partition("@")[0] for c in vendors.to("hubspot", "PATCH")],
            **{name: [c.payload["subject"] for c in vendors.to(name)] for name in hooks},
        }

    small = alert_about("small", value_at_risk=20, email="small@example.com", owner="Bo")
    large = alert_about("large", value_at_risk=500, email="large@example.com", owner="Ana")
    produce_alerts(site, [small, large])
    raises = {"klaviyo": ["small"], "hubspot": ["large"], "ana": ["large"], "win-back": []}
    wait_for(lambda: received() == raises, received, 30)
    wait_for(lambda: "CHURNWATCH_SEGMENT_KEY" in deliver.get("/readyz")[1], lambda: deliver.log, 10)
    assert deliver.get("/readyz")[0] == 503
    refusing.clear()
    wait_for(lambda: deliver.metric("churnwatch_delivery_requests_total", sink="segment", outcome="sent") == 2, "both")
    deliver.ready()

    cancel = alert_about("small", 2, value_at_risk=900, owner="Ana", stage="lapsed", trigger="cancel")
    produce_alerts(site, [cancel, alert_about("large", 2, value_at_risk=1, owner="Bo")])
    both = {name: each * 2 for name, each in raises.items()} | {"win-back": ["small"]}
    wait_for(lambda: received() == both, received, 30)
    assert deliver.stop() == 0
    assert received() == both
    headers = vendors.to("ana")[0].headers
    assert (headers["x-key"], headers["webhook-id"], headers["webhook-signature"]) == ("s3cret", large.id, None)
    assert "s3cret" not in deliver.log

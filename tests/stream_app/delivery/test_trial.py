import asyncio

import pytest

from churn_core.errors import UserError
from churn_io.settings import Settings
from stream_app.delivery.trial import send_test
from tests.harness.delivery import SECRET, MockCrms, Receiver


def tried(name, **settings):
    return asyncio.run(send_test(Settings(**settings), name))


def test_slack_and_a_webhook_get_a_plain_test_that_is_about_nobody():
    with Receiver() as receiver:
        tried("webhook", webhook_url=f"{receiver.url}/hook", webhook_secret=SECRET)
        tried("slack", slack_url=f"{receiver.url}/slack")
    (event,) = receiver.taken()
    (message,) = receiver.taken("/slack")
    assert (event["type"], "subject" in event) == ("churnwatch.test", False)
    assert message["text"].startswith("This is a test")


@pytest.mark.parametrize(("name", "methods"), [("klaviyo", {"GET"}), ("hubspot", {"GET"}), ("segment", set())])
def test_a_crm_is_sent_nothing_that_could_create_a_profile(name, methods):
    with MockCrms() as crms:
        tried(name, **crms.settings(name), klaviyo_create_profiles=True)
    assert {call.method for call in crms.calls} == methods


@pytest.mark.parametrize("name", ["klaviyo", "hubspot"])
def test_a_refused_key_is_named_and_not_repeated(name):
    with MockCrms(lambda call: (401,)) as crms, pytest.raises(UserError, match=r"status 401.*scopes") as raised:
        tried(name, **crms.settings(name))
    assert "s3cret" not in str(raised.value)


def test_an_address_that_does_not_answer_is_not_repeated():
    with pytest.raises(UserError, match="cannot be reached") as raised:
        tried("slack", slack_url=f"{Receiver().url}/s3cret")
    assert "s3cret" not in str(raised.value)

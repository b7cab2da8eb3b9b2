"""Mail through a real SMTP server, and when the weekly mail is due."""

import asyncio

import pytest

from churn_core.errors import UserError
from churn_core.times import parse_iso
from churn_io.settings import Settings, load_settings
from stream_app.delivery.destinations import destinations_of
from stream_app.delivery.trial import send_test
from stream_app.delivery.weekly import last_due
from tests.harness.mail_server import MailServer


def tried(**settings):
    return asyncio.run(send_test(Settings(**settings), "mail"))


@pytest.mark.services
@pytest.mark.parametrize("scheme", ["smtp", "smtps"])
def test_mail_goes_over_tls_and_only_to_a_server_that_is_trusted(tmp_path, monkeypatch, scheme):
    with MailServer(tmp_path, scheme) as server:
        with pytest.raises(UserError, match="no valid TLS certificate"):
            tried(**server.settings)
        monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
        with pytest.raises(UserError, match="refused the login") as refusal:
            tried(**server.settings | {"smtp_url": server.settings["smtp_url"].replace("%2F", "")})
        assert ("s3cret" in str(refusal.value), server.mails) == (False, [])
        tried(**server.settings | {"mail_to": "Lee <a@shop.example>; b@shop.example"})
    assert [mail["To"] for mail in server.mails] == ["a@shop.example", "b@shop.example"]


MAIL = {"smtp_url": "smtp://a:s3cret@localhost", "mail_from": "a@shop.example", "mail_to": "b@shop.example"}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"smtp_url": "https://a:s3cret@localhost"}, "must be like smtp://"),
        ({"smtp_url": "smtp://a:s3cret/x@localhost"}, "write / as %2F"),
        ({"smtp_url": None}, "SMTP_URL must be like"),
        ({"mail_from": None}, "MAIL_FROM must be an e-mail address"),
        ({"mail_to": None}, "Set CHURNWATCH_MAIL_TO"),
        ({"mail_to": "b@shop.example\r\nBcc: c@shop.example"}, "MAIL_TO must be an e-mail address"),
        ({"destinations": {"ana": {"mail_to": "Ana"}}}, "destinations.ana.mail_to must be"),
        ({"console_url": "https://churn.example/?token=s3cret"}, "with no token"),
        ({"console_url": f"https://churn.example/~{'0' * 32}/"}, "with no token"),
        ({"weekly_at": "8am"}, "such as `mon 08:00`"),
    ],
)
def test_a_bad_setting_is_named_and_no_secret_is_repeated(changes, words):
    with pytest.raises(UserError, match=words) as refusal:
        destinations_of(load_settings(**MAIL | changes))
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("weekly_at", "now", "due"),
    [
        ("mon 08:00", "2024-04-01T06:00:00Z", "2024-04-01T08:00:00+02:00"),
        ("Monday 8:00", "2024-04-07T23:00:00Z", "2024-04-01T08:00:00+02:00"),
        ("sun 00:30", "2024-04-06T22:30:00Z", "2024-04-07T00:30:00+02:00"),
    ],
)
def test_the_mail_is_due_by_the_shops_own_clock(weekly_at, now, due):
    assert last_due(Settings(weekly_at=weekly_at, timezone="Europe/Berlin"), parse_iso(now)).isoformat() == due

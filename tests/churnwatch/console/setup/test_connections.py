import pytest

from churn_core.errors import UserError
from churn_io.settings import load_settings, read_saved
from churnwatch.console.setup.connections import CONNECTIONS, connect, disconnect
from tests.harness.delivery import MockCrms
from tests.harness.woocommerce import WooCommerce


@pytest.fixture
def fill_in(tmp_path):
    return lambda name, **form: connect(CONNECTIONS[name], form, load_settings(data_dir=tmp_path))


def test_a_shops_new_address_gets_nothing_until_its_key_is_given_again(fill_in, tmp_path):
    with WooCommerce() as woo, MockCrms() as elsewhere:
        fill_in("woocommerce", **woo.settings)
        with pytest.raises(UserError, match="“Consumer key” is empty"):
            fill_in("woocommerce", woocommerce_url=elsewhere.url)
    assert (elsewhere.calls, read_saved(tmp_path)) == ([], woo.settings)


def test_a_second_shop_is_refused(fill_in, tmp_path, monkeypatch):
    with WooCommerce() as woo, MockCrms() as stripe:
        monkeypatch.setenv("CHURNWATCH_STRIPE_URL", stripe.url)
        fill_in("woocommerce", **woo.settings)
        with pytest.raises(UserError, match="Disconnect WooCommerce first"):
            fill_in("stripe", stripe_key="rk_test_1")
    assert read_saved(tmp_path) == woo.settings


def test_a_webhooks_new_address_never_gets_the_old_header(fill_in, tmp_path):
    with MockCrms() as hooks:
        fill_in("webhook", webhook_url=f"{hooks.url}/old", webhook_auth_header="X-Key: s3cret")
        fill_in("webhook", webhook_url=f"{hooks.url}/new")
    assert [(call.path, call.headers["X-Key"]) for call in hooks.calls] == [("/old", "s3cret"), ("/new", None)]
    assert read_saved(tmp_path).keys() == {"webhook_url", "webhook_secret"}


def test_a_setting_that_was_given_to_up_is_not_changed(fill_in, tmp_path, monkeypatch):
    with MockCrms() as slack:
        monkeypatch.setenv("CHURNWATCH_SLACK_URL", f"{slack.url}/given")
        with pytest.raises(UserError, match="started with CHURNWATCH_SLACK_URL"):
            fill_in("slack", slack_url=f"{slack.url}/typed")
        with pytest.raises(UserError, match="started with CHURNWATCH_SLACK_URL"):
            disconnect(CONNECTIONS["slack"], load_settings(data_dir=tmp_path))
    assert (slack.calls, read_saved(tmp_path)) == ([], {})


@pytest.mark.parametrize(
    ("name", "form", "cause"),
    [
        ("slack", {"slack_url": "a-channel"}, "“Webhook URL” must begin with https://"),
        ("slack", {"slack_url": "a\nb"}, "one line"),
        ("locale", {"timezone": "Mars/Olympus"}, "timezone"),
        ("locale", {"rates": "USD=0.9"}, "needs CURRENCY"),
    ],
)
def test_a_bad_value_is_named_and_not_saved(fill_in, tmp_path, name, form, cause):
    with pytest.raises(UserError, match=cause):
        fill_in(name, **form)
    assert read_saved(tmp_path) == {}


def test_the_currency_and_time_zone_are_shown_as_they_were_typed(fill_in, tmp_path):
    form = {"currency": "EUR", "rates": "USD=0.92,GBP=1.17", "timezone": "Europe/Berlin"}
    fill_in("locale", **form)
    assert CONNECTIONS["locale"].shown(load_settings(data_dir=tmp_path)) == form

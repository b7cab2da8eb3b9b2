import pytest

from stream_app.pull import apis
from tests.harness.woocommerce import WooCommerce


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(apis, "FIRST_PAUSE_SECONDS", 0.001)


@pytest.fixture
def woo():
    with WooCommerce() as shop:
        yield shop

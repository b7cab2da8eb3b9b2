import os
import secrets

import pytest
import torch
from hypothesis import settings as hypothesis_settings
from msgspec.structs import replace

from churn_core.model.bundle import CARD_FILE, Bundle
from churn_io.bundles import read_bundle, write_bundle
from churn_io.clock import wall_clock
from churn_io.disk import locked
from churn_io.settings import Settings
from churnwatch.up.processes import free_port
from tests.harness.broker import Broker, why_no_kafka
from tests.harness.browser import browser_page, chromium_path
from tests.harness.databases import private_postgres
from tests.harness.events import HORIZON_DAYS, day, log_of, shop
from tests.harness.installation import Installation
from tests.harness.mail_server import MailServer
from tests.harness.redis_server import private_redis
from tests.harness.subscribers import subscribers
from tests.harness.tools import require
from trainer.fitting.fit import Recipe, fit
from trainer.fitting.forecast import fit_forecast

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis_settings.load_profile("seeded")
torch.set_num_threads(1)

SERVICE_FIXTURES = {"redis_url", "broker", "postgres", "mail_server", "page", "firefox", "release"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that starts a service or a tool without one of these fixtures must carry the mark itself."""
    for item in items:
        if SERVICE_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.services)


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("CHURNWATCH_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    port = free_port()
    with private_redis(tmp_path_factory.mktemp("redis"), port):
        yield f"redis://127.0.0.1:{port}/0"


@pytest.fixture
def settings(redis_url, tmp_path):
    return Settings(redis_url=redis_url, group=f"t{secrets.token_hex(4)}", data_dir=tmp_path / "data")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    require(why_no_kafka())
    with Broker(tmp_path_factory.mktemp("kafka")) as broker:
        yield broker


@pytest.fixture(scope="session")
def postgres():
    with private_postgres() as url:
        yield url


@pytest.fixture
def mail_server(tmp_path, monkeypatch):
    with MailServer(tmp_path) as server:
        monkeypatch.setenv("SSL_CERT_FILE", str(server.certificate))
        yield server


@pytest.fixture
def site(broker, redis_url, tmp_path):
    with Installation(broker, redis_url, tmp_path) as installation:
        yield installation


def trained_once(folders, recipe, make_events, last_day):
    """The processes of one run share each model, since a fit takes longer than most tests."""
    base = folders.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"{recipe.churn}-model"
    with locked(folder.with_suffix(".lock")):
        if not (folder / CARD_FILE).exists():
            model = fit(log := log_of(make_events()), day(last_day), recipe).model
            model.card = replace(model.card, forecast=fit_forecast(log, day(last_day), model.card.definition))
            write_bundle(Bundle.of(model, wall_clock()), folder)
    return folder


@pytest.fixture(scope="session")
def model_dir(tmp_path_factory):
    """A model of the synthetic shop, really trained, under the default definition."""
    return trained_once(tmp_path_factory, Recipe("lapse", HORIZON_DAYS, device="cpu"), lambda: shop(1500), 200)


@pytest.fixture(scope="session")
def model(model_dir):
    return read_bundle(model_dir).load()


@pytest.fixture(scope="session")
def inactivity_dir(tmp_path_factory):
    return trained_once(tmp_path_factory, Recipe("inactivity", HORIZON_DAYS, device="cpu"), lambda: shop(1500), 200)


@pytest.fixture(scope="session")
def inactivity_model(inactivity_dir):
    return read_bundle(inactivity_dir).load()


@pytest.fixture(scope="session")
def subscription_model(tmp_path_factory):
    recipe = Recipe("cancel", 30, device="cpu")
    return read_bundle(trained_once(tmp_path_factory, recipe, lambda: subscribers(4000).events, 330)).load()


@pytest.fixture
def page():
    require(None if chromium_path() else "Chromium is not on PATH")
    with browser_page() as page:
        yield page

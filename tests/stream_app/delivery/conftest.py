import pytest

from churn_io.settings import Settings
from stream_app.delivery.database import open_database
from tests.harness.delivery import MockCrms, Outlet


@pytest.fixture
def database(tmp_path):
    with open_database(tmp_path) as database:
        database.execute("PRAGMA synchronous = OFF")
        yield database


@pytest.fixture
def vendors():
    with MockCrms() as vendors:
        yield vendors


@pytest.fixture
def outlet(database, vendors):
    """Makes the one destination that some settings turn on."""
    return lambda *names, **settings: Outlet(database, Settings(**vendors.settings(*names), **settings))

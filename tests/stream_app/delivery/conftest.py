import pytest

from stream_app.delivery.database import open_database


@pytest.fixture
def database(tmp_path):
    with open_database(tmp_path) as database:
        database.execute("PRAGMA synchronous = OFF")
        yield database

"""Reading a query's rows from a real PostgreSQL and from SQLite."""

import csv
import tracemalloc

import pytest

from churn_core.errors import UserError
from churn_io.settings import Settings
from churnwatch.up.processes import free_port
from stream_app.pull.apis.database import Database
from tests.harness.databases import PASSWORD, Wholesaler


@pytest.fixture(params=[pytest.param("postgres", marks=pytest.mark.services), "sqlite"])
def wholesaler(request, tmp_path):
    url = request.getfixturevalue("postgres") if request.param == "postgres" else f"sqlite:///{tmp_path}/a #shop.db"
    return Wholesaler(url, customers=5)


def rows_of(url, query, file, **options):
    Database(Settings(database_url=url)).save_rows(query, file, **options)
    return list(csv.reader(file.read_text("utf-8-sig").splitlines(keepends=True)))


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM orders",
        "DELETE FROM orders RETURNING *",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "SELECT 1; COMMIT; DELETE FROM orders; COMMIT",
        "DROP TABLE orders",
        "VACUUM INTO 'copy.db'",
    ],
)
def test_a_query_cannot_write(wholesaler, query, tmp_path):
    before = wholesaler.truth()
    with pytest.raises(UserError, match="Cannot read the database"):
        rows_of(wholesaler.url, query, tmp_path / "rows.csv")
    assert wholesaler.truth() == before
    assert not [file for file in tmp_path.glob("copy.db") if file.stat().st_size]


def test_awkward_names_and_texts_stay_as_they_are_and_only_since_is_a_parameter(wholesaler, tmp_path):
    wholesaler.run('DROP TABLE IF EXISTS "Sales; 100% \\:x"')
    wholesaler.run("""CREATE TABLE "Sales; 100% \\:x" AS SELECT 'Zoë, "Z"' AS name""")
    query = Database(Settings(database_url=wholesaler.url)).tables()["Sales; 100% :x"]
    assert rows_of(wholesaler.url, query, tmp_path / "rows.csv") == [["name"], ['Zoë, "Z"']]
    query = "SELECT ' :no 5%' AS words, NULL AS blank, count(*) AS orders FROM orders WHERE order_date >= :since;"
    everything, nothing = (rows_of(wholesaler.url, query, tmp_path / "rows.csv", since=at)[1] for at in (0, 2**41))
    assert (everything, nothing[2]) == ([" :no 5%", "", str(len(wholesaler.run("SELECT 1 FROM orders")))], "0")


@pytest.mark.slow
def test_a_result_of_twenty_megabytes_is_never_all_in_memory(wholesaler, tmp_path):
    query = f"""WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < 100000)
        SELECT n, '{"x" * 200}' AS words FROM counted"""
    database = Database(Settings(database_url=wholesaler.url))
    database.tables()
    tracemalloc.start()
    database.save_rows(query, tmp_path / "rows.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4e6 < 20e6 < (tmp_path / "rows.csv").stat().st_size


def test_postgres_keeps_the_result_on_its_side_and_no_error_repeats_a_password(postgres, tmp_path):
    query = "SELECT count(*) AS cursors FROM pg_cursors WHERE name != ''"
    assert rows_of(postgres, query, tmp_path / "rows.csv") == [["cursors"], ["1"]]
    for url, words in (
        (postgres.replace(PASSWORD, "wrong-s3cret"), "password authentication failed"),
        (postgres.replace(PASSWORD, "a@s3cret"), "write @ as %40"),
        (postgres.replace(PASSWORD, "a@s3cret/b"), "write @ as %40"),
        (f"postgresql://shop:{PASSWORD}@127.0.0.1:{free_port()}/shop", "Cannot read the database shop"),
        (f"shop:{PASSWORD}", "must be like"),
        (f"nosuch://shop:{PASSWORD}@127.0.0.1/shop", "driver for nosuch is not installed"),
    ):
        with pytest.raises(UserError, match=words) as refusal:
            Database(Settings(database_url=url)).tables()
        assert "s3cret" not in str(refusal.value)
    assert "s3cret" not in Database(Settings(database_url=postgres)).identity


def test_a_password_leaves_this_machine_only_over_tls_unless_the_address_says_otherwise():
    urls = ("db.example/shop", "127.0.0.1/shop", "db.example/shop?sslmode=disable")
    modes = [Database(Settings(database_url=f"postgres://a:b@{url}"))._url.query["sslmode"] for url in urls]
    assert modes == ["require", "prefer", "disable"]


def test_a_misspelt_file_is_not_created(tmp_path):
    with pytest.raises(UserError, match="unable to open"):
        Database(Settings(database_url=f"sqlite:///{tmp_path}/shpo.db")).tables()
    assert list(tmp_path.iterdir()) == []

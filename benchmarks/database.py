"""The time and memory of `pull` on synthetic orders in a real PostgreSQL, beside pandas reading the same query."""

import argparse
import subprocess
import sys
import time

import psycopg

from benchmarks.rig import empty_site
from churnwatch.terminal import show_table
from tests.harness.databases import private_postgres

QUERY = "SELECT * FROM orders WHERE order_date >= :since"
ORDERS = """CREATE TABLE orders AS
SELECT 'o-' || n AS order_id, 'c-' || customer AS customer_id, 'Firm ' || customer AS customer_name,
    date_trunc('second', now() - (1 + random() * 730) * interval '1 day') AS order_date, 'paid' AS status,
    round((5 + random() * 100)::numeric, 2) AS total
FROM (SELECT n, floor(random() * {count} / 10)::int AS customer FROM generate_series(1, {count}) AS n) AS numbered"""
ONE_MORE = "INSERT INTO orders VALUES (gen_random_uuid(), 'c-1', 'Firm 1', now(), 'paid', 9.5)"
STREAM = """import pathlib, churn_io.settings as settings, stream_app.pull.apis.database as database
given = settings.Settings(); database.Database(given).save_rows(given.database_query, pathlib.Path('rows.csv'))"""
PANDAS = """import os, pandas
pandas.read_sql('SELECT * FROM orders', os.environ['CHURNWATCH_DATABASE_URL']).to_csv('rows.csv')"""
MEASURED = """import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"""
"""A child starts with its parent's peak memory, so a small process stands between."""


def measure(count: int) -> list[tuple[str, ...]]:
    with private_postgres() as url, psycopg.connect(url, autocommit=True) as database, empty_site() as site:
        database.execute(ORDERS.format(count=count).encode())

        def run(name: str, *arguments: str, query: str = QUERY) -> tuple[str, ...]:
            database.execute(ONE_MORE)
            env = site.environment({"database_url": url, "database_query": query})
            started = time.perf_counter()
            command = [sys.executable, "-c", MEASURED, *arguments]
            peak = subprocess.run(command, env=env, cwd=site.folder, check=True, stdout=subprocess.PIPE).stdout
            return f"{count:,}", name, f"{time.perf_counter() - started:.1f}", f"{int(peak):,}"

        one_round = "-m", "churnwatch", "pull", "--import-fetched"
        return [
            run("pandas, to a file", "-c", PANDAS),
            run("Streaming to a file", "-c", STREAM),
            run("The first import, with its fit", "-m", "churnwatch", "pull", "--once"),
            run("A round with :since", *one_round),
            run("A round of all rows", *one_round, query="SELECT * FROM orders"),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, nargs="+", default=[100_000, 1_000_000])
    rows = [row for count in parser.parse_args().orders for row in measure(count)]
    show_table(["Orders", "What", "Seconds", "Peak MB"], rows)


if __name__ == "__main__":
    main()

"""A real PostgreSQL on loopback, and a wholesaler's synthetic orders in it or in SQLite."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import sqlalchemy as sql

from churnwatch.up.processes import free_port
from tests.harness.events import day, shop, when
from tests.harness.tools import tool

PASSWORD = "db-s3cret"
DAYS = 150


@contextmanager
def private_postgres():
    """Gives its URL. PostgreSQL refuses to run as root, and another user cannot reach pytest's own folders."""
    programs = Path(tool("initdb")).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            subprocess.run(
                [programs / program, "-D", "data", *arguments],
                cwd=folder,
                user=user,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        run(
            "initdb",
            "--username=shop",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "--no-locale",
            "-EUTF8",
        )
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield f"postgresql://shop:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


class Wholesaler:
    """The table `orders`, whose latest order is from `ends` days ago."""

    def __init__(self, url, customers=120, ends=1):
        self.url = url
        self.now = datetime.now(UTC).replace(microsecond=0, tzinfo=None)
        self._engine = sql.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sql.NullPool)
        texts = ("order_id", "customer_id", "status", "phone", "owner")
        self.table = sql.Table(
            "orders",
            sql.MetaData(),
            *(sql.Column(name, sql.Text) for name in texts),
            sql.Column("order_date", sql.DateTime),
            sql.Column("total", sql.Numeric(10, 2)),
            sql.Column("updated_at", sql.DateTime),
        )
        self.table.drop(self._engine, checkfirst=True)
        self.table.create(self._engine)
        orders = [each for each in shop(customers, DAYS) if each["type"] == "order"]
        self.add(
            *(
                (f"o{number}", each["customer_id"], ends + (day(DAYS) - when(each)) / (day(1) - day(0)), each["amount"])
                for number, each in enumerate(orders)
            )
        )

    def ago(self, days):
        return self.now - timedelta(seconds=round(days * 86400))

    def add(self, *orders):
        """Each is an id, a customer, how many days ago it was placed, and a total."""
        rows = [
            {"order_id": order, "customer_id": customer, "order_date": self.ago(days), "total": total}
            | {"status": "paid", "phone": "555 0100", "owner": "Anna", "updated_at": self.ago(days)}
            for order, customer, days, total in orders
        ]
        self.run(self.table.insert(), rows)

    def change(self, where, **values):
        self.run(self.table.update().where(sql.text(where)).values(updated_at=self.now, **values))

    def run(self, statement, rows=None):
        with self._engine.begin() as connection:
            result = connection.execute(sql.text(statement) if isinstance(statement, str) else statement, rows)
            return result.all() if result.returns_rows else None

    def truth(self):
        """Each customer's number of orders, and their spend net of refunds."""
        query = """SELECT customer_id, count(CASE WHEN total > 0 THEN 1 END), sum(total) FROM orders
            WHERE status = 'paid' GROUP BY customer_id"""
        return {customer: (orders, round(float(spend), 1)) for customer, orders, spend in self.run(query)}

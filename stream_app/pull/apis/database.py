"""A database as the shop. The rows of a query are streamed to a CSV file, for the readers that every file goes through.

SQLAlchemy is imported only when it is needed, as the console and `pull` import this module for any shop.
"""

import asyncio
import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import quote

import msgspec

from churn_core.errors import UserError
from churn_core.times import MINUTE, SECOND
from churn_io.probes import is_loopback
from churn_io.settings import Settings, secret_text
from stream_app.pull.apis import Shop

if TYPE_CHECKING:
    from sqlalchemy import Connection

ROWS_AT_ONCE = 2000
MOST_TABLES = 2000
CONNECT_SECONDS = 15
_USUAL_DRIVERS = {
    **dict.fromkeys(("postgres", "postgresql"), "postgresql+psycopg"),
    **dict.fromkeys(("mysql", "mariadb"), "mysql+pymysql"),
    "mssql": "mssql+pymssql",
}
_READ_ONLY = {
    "postgresql": ["SET TRANSACTION READ ONLY", "SET LOCAL statement_timeout = '10min'"],
    "sqlite": ["PRAGMA query_only = ON"],
    **{name: ["SET SESSION TRANSACTION READ ONLY"] for name in ("mysql", "mariadb")},
}
"""Other databases have no such switch. Nothing is ever committed to any of them."""
_SYSTEM_SCHEMAS = ("information_schema", "performance_schema", "mysql", "sys")
_SINCE = r"(?<!:):since\b"


class Database(Shop):
    title = "a database"
    setting = "database_url"
    usual_every = 5 * MINUTE
    steps: ClassVar[list[str]] = [
        "Ask whoever runs the database for a login that may only read the orders.",
        "Write it as `postgresql://USER:PASSWORD@HOST/DATABASE`, or for SQLite as `sqlite:////path/to/shop.db`.",
        "Once it is saved, you choose a table or give a query, and see how its rows are read.",
    ]

    def __init__(self, settings: Settings) -> None:
        from sqlalchemy import make_url
        from sqlalchemy.exc import ArgumentError

        try:
            url = make_url(secret_text(settings.database_url))
        except (ArgumentError, ValueError):
            url = None
        # With an @ in the password, the rest of the password would be taken for the host, and be shown.
        if not url or "@" in f"{url.host}{url.database if url.host else ''}":
            raise UserError(
                "DATABASE_URL must be like postgresql://USER:PASSWORD@HOST/DATABASE. In the password, write @ as %40."
            )
        self.name = f"the database {Path(url.database or url.host or '').name}".strip()
        self.identity = f"{url.get_backend_name()} {url.host or ''} {url.port or ''} {url.database or ''}"
        url = url.set(drivername=_USUAL_DRIVERS.get(url.drivername, url.drivername))
        if url.get_backend_name() == "sqlite":
            # Opened in any other way, a misspelt file would be created.
            file = quote(url.database or "")
            url = url.set(database=f"file:{file}", query={"mode": "ro", "uri": "true"})
        elif url.get_backend_name() == "postgresql":
            tls = "prefer" if is_loopback(url.host or "localhost") else "require"
            url = url.set(query={"sslmode": tls, "connect_timeout": str(CONNECT_SECONDS), **url.query})
        self._url = url

    async def check(self) -> str:
        count = len(await asyncio.to_thread(self.tables))
        return f"Connected to {self.name}, which has {count:,} {'table' if count == 1 else 'tables'}."

    def tables(self) -> dict[str, str]:
        """The query for all the rows of each table and view, by its name."""
        from sqlalchemy import inspect

        found = {}
        with self._connected() as connection:
            inspector = inspect(connection)
            quoted = connection.dialect.identifier_preparer.quote
            for schema in sorted(set(inspector.get_schema_names()) - set(_SYSTEM_SCHEMAS)):
                is_default = schema == inspector.default_schema_name or connection.dialect.name == "sqlite"
                for name in sorted(inspector.get_table_names(schema) + inspector.get_view_names(schema)):
                    parts = [name] if is_default else [schema, name]
                    # For some drivers SQLAlchemy doubles a percent sign, and would do so again when the query is run.
                    found[".".join(parts)] = f"SELECT * FROM {'.'.join(map(quoted, parts))}".replace("%%", "%")
        return dict(list(found.items())[:MOST_TABLES])

    def save_rows(self, query: str, path: Path, since: int = 0) -> None:
        """Write a query's result as CSV, holding only a few of its rows at a time. `since` is for its `:since`."""
        from sqlalchemy import DateTime, bindparam, text

        # SQLAlchemy would take any other word after a colon for a parameter too, even within quotes.
        statement = text(":since".join(part.replace(":", "\\:") for part in re.split(_SINCE, query.rstrip("; \r\n"))))
        if uses_since(query):
            moment = datetime.fromtimestamp(max(since, 0) // SECOND, UTC)
            statement = statement.bindparams(bindparam("since", moment, DateTime(timezone=True)))
        try:
            path.touch(0o600)
            with self._connected() as connection, path.open("w", encoding="utf-8-sig", newline="") as file:
                result = connection.execute(statement, execution_options={"yield_per": ROWS_AT_ONCE})
                writer = csv.writer(file)
                writer.writerow(result.keys())
                for rows in result.partitions(ROWS_AT_ONCE):
                    writer.writerows(map(_as_cells, rows))
        except OSError as error:
            raise UserError(f"Cannot write {path}: {error.strerror}.") from None

    @contextmanager
    def _connected(self) -> Iterator["Connection"]:
        from sqlalchemy import NullPool, create_engine
        from sqlalchemy.exc import NoSuchModuleError, SQLAlchemyError

        try:
            with create_engine(self._url, poolclass=NullPool).connect() as connection:
                for statement in _READ_ONLY.get(connection.dialect.name, ()):
                    connection.exec_driver_sql(statement)
                yield connection
        except (ImportError, NoSuchModuleError):
            raise UserError(
                f"The driver for {self._url.drivername} is not installed. For MySQL, MariaDB or SQL Server, install "
                "churnwatch with its extra `mysql` or `mssql`."
            ) from None
        except (SQLAlchemyError, TypeError, ValueError) as error:
            cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
            for secret in filter(None, (self._url.password, self._url.query.get("password"))):
                cause = cause.replace(str(secret), "…")
            raise UserError(f"Cannot read {self.name}: {cause.rstrip('.'):.300}.") from None


def uses_since(query: str) -> bool:
    return bool(re.search(_SINCE, query))


def _as_cells(row: Any) -> list[Any]:
    """The CSV writer spells text, numbers and times well by itself."""
    return [_as_text(cell) if type(cell) in _NOT_TEXT else cell for cell in row]


_NOT_TEXT = frozenset({bytes, memoryview, dict, list})


def _as_text(cell: Any) -> str:
    """Bytes are kept only as far as a binary id could reach, since more would be a picture or a document."""
    return msgspec.json.encode(cell).decode() if isinstance(cell, dict | list) else str(cell[:32].hex())


API = Database

"""Alerts on their way to each destination. They wait in SQLite, so a restart or a slow receiver loses none."""

import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from churn_core.alerts.alert import RAISED, Alert, encode_alert
from churn_core.errors import UserError
from churn_core.times import DAY

QUEUE_FORMAT = 1
FILE = "deliveries.sqlite"
MOST_ATTEMPTS = 12
REMEMBERED = 400 * DAY
"""Finished rows keep only ids: enough to pass over a repeat, and the clear of a raise that was dropped."""

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS deliveries (
    sink TEXT, id TEXT, customer TEXT, sequence INTEGER, raised INTEGER, value REAL, body BLOB,
    state TEXT DEFAULT 'waiting',  -- or sent, dropped, parked
    attempts INTEGER DEFAULT 0, next_at INTEGER DEFAULT 0, stale_at INTEGER, ended_at INTEGER,
    PRIMARY KEY (sink, id)
);
CREATE INDEX IF NOT EXISTS by_value ON deliveries (sink, state, raised, value);
CREATE INDEX IF NOT EXISTS by_end ON deliveries (sink, state, ended_at);
CREATE INDEX IF NOT EXISTS by_customer ON deliveries (customer);
PRAGMA user_version = {QUEUE_FORMAT};
"""
_END = "UPDATE deliveries SET state = ?, ended_at = ?, body = NULL, customer = NULL WHERE sink = ? AND "


class Waiting(NamedTuple):
    id: str
    body: bytes
    attempts: int


def connect(data_dir: Path) -> sqlite3.Connection:
    data_dir.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(data_dir / FILE, timeout=30)
    if database.execute("PRAGMA user_version").fetchone()[0] > QUEUE_FORMAT:
        raise UserError(f"{data_dir / FILE} is from a newer churnwatch.")
    database.executescript(_SCHEMA)
    return database


def forget(data_dir: Path, customer: str) -> None:
    if (data_dir / FILE).exists():
        with connect(data_dir) as database:
            database.execute("DELETE FROM deliveries WHERE customer = ?", (customer,))
        database.close()


class Queue:
    def __init__(self, database: sqlite3.Connection, sink: str, *, budget: int | None, drops_cleared: bool) -> None:
        self._database, self._sink, self._budget, self._drops_cleared = database, sink, budget, drops_cleared

    def add(self, alerts: Iterable[Alert], now: int) -> None:
        with self._database as database:
            for alert in alerts:
                data = alert.data
                database.execute(
                    "INSERT OR IGNORE INTO deliveries (sink, id, customer, sequence, raised, value, body, stale_at) "
                    "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                    (self._sink, alert.id, alert.subject, data.sequence, alert.type == RAISED, data.value_at_risk,
                     encode_alert(alert), now + data.horizon_days * DAY),
                )  # fmt: skip
                if data.alert_id and self._drops_cleared:
                    # A raise that has been tried may have arrived, so it and its clear must both go.
                    database.execute(
                        _END + "id = ? AND state = 'waiting' AND attempts = 0",
                        ("dropped", now, self._sink, data.alert_id),
                    )
                    dropped = "EXISTS (SELECT 1 FROM deliveries WHERE sink = ?3 AND id = ?5 AND state = 'dropped')"
                    database.execute(
                        _END + f"id = ? AND {dropped}", ("dropped", now, self._sink, alert.id, data.alert_id)
                    )

    def due(self, now: int, most: int) -> list[Waiting]:
        """Clears cost nothing. Raises go by value, while today's budget (in UTC) lasts."""
        room = most
        if self._budget is not None:
            query = "SELECT count(*) FROM deliveries WHERE sink = ? AND state = 'sent' AND ended_at >= ? AND raised"
            room = min(most, self._budget - self._database.execute(query, (self._sink, now // DAY * DAY)).fetchone()[0])
        query = """
            SELECT id, body, attempts FROM deliveries AS d
            WHERE sink = ?1 AND state = 'waiting' AND raised = ?2 AND next_at <= ?3 AND NOT EXISTS (
                SELECT 1 FROM deliveries INDEXED BY by_customer
                WHERE customer = d.customer AND sink = ?1 AND state = 'waiting' AND sequence < d.sequence)
            ORDER BY value DESC LIMIT ?4"""
        limits = (True, max(room, 0)), (False, most)
        return [
            Waiting(*row) for raised, n in limits for row in self._database.execute(query, (self._sink, raised, now, n))
        ]

    def sent(self, items: Sequence[Waiting], now: int) -> None:
        with self._database as database:
            database.executemany(_END + "id = ?", [("sent", now, self._sink, item.id) for item in items])

    def failed(self, items: Sequence[Waiting], next_at: int) -> None:
        with self._database as database:
            database.executemany(
                "UPDATE deliveries SET attempts = attempts + 1, next_at = ?, "
                "state = CASE WHEN attempts + 1 >= ? THEN 'parked' ELSE state END WHERE sink = ? AND id = ?",
                [(next_at, MOST_ATTEMPTS, self._sink, item.id) for item in items],
            )

    def unpark(self) -> int:
        with self._database as database:
            query = (
                "UPDATE deliveries SET state = 'waiting', attempts = 1, next_at = 0 WHERE sink = ? AND state = 'parked'"
            )
            return database.execute(query, (self._sink,)).rowcount

    def tidy(self, now: int) -> dict[str, int]:
        """Drop what a budget has kept waiting for a whole horizon, and count what is in each state."""
        with self._database as database:
            if self._budget is not None:
                stale = "state = 'waiting' AND raised AND attempts = 0 AND stale_at < ?"
                database.execute(_END + stale, ("dropped", now, self._sink, now))
            query = "DELETE FROM deliveries WHERE sink = ? AND state IN ('sent', 'dropped') AND ended_at < ?"
            database.execute(query, (self._sink, now - REMEMBERED))
            query = "SELECT state, count(*) FROM deliveries WHERE sink = ? GROUP BY state"
            return dict.fromkeys(("waiting", "sent", "dropped", "parked"), 0) | dict(
                database.execute(query, (self._sink,))
            )

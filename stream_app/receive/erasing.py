"""Vendors' requests to erase a customer. No id is ever logged."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from churn_core.errors import BadEvent
from churn_core.events.ids import is_nobody
from churn_core.events.message import read_text
from churn_io.missing_rights import missing_right
from stream_app.receive.bodies import unavailable

log = logging.getLogger(__name__)

Forget = Callable[[str, Callable[[], None]], None]
"""Erases a customer, and calls its second argument once Redis has their tombstone. The trainer can finish from
there."""

ANSWER_SECONDS = 4.0
THREADS = 4
MOST_WAITING = 1000


class Eraser:
    def __init__(self, forget: Forget) -> None:
        self._forget = forget
        self._threads = ThreadPoolExecutor(THREADS, "erase")
        self._under_way: dict[str, Future[bool]] = {}

    async def erase(self, ids: Iterable[Any]) -> None:
        """Returns once Redis has erased them all. A slow erasure gets a 503 but goes on, so the sender's retry is
        quick."""
        stored = [asyncio.wrap_future(self._begin(customer)) for customer in set(map(_as_id, ids)) - {""}]
        if stored:
            done, late = await asyncio.wait(stored, timeout=ANSWER_SECONDS)
            if late or not all(each.result() for each in done):
                raise unavailable("The erasure is not stored yet.")

    def close(self) -> None:
        """Drops the erasures that have not begun. Their senders got no success, so they will ask again."""
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _begin(self, customer: str) -> Future[bool]:
        if (stored := self._under_way.get(customer)) is None:
            if len(self._under_way) >= MOST_WAITING:
                raise unavailable("Too many erasures are waiting.")
            stored = self._under_way[customer] = Future()
            self._threads.submit(self._run, customer, stored)
        return stored

    def _run(self, customer: str, stored: Future[bool]) -> None:
        def settle(succeeded: bool) -> None:
            if not stored.done():
                del self._under_way[customer]
                stored.set_result(succeeded)

        try:
            self._forget(customer, lambda: settle(True))
            log.info("Erased an id on request")
        except Exception as error:
            # The error's own text may hold the id.
            cause = missing_right(error) or type(error).__name__
            log.error("An erasure failed %s Redis had it: %s", "after" if stored.done() else "before", cause)
        finally:
            settle(False)


def _as_id(value: Any) -> str:
    """Empty for a value that cannot be a customer's id."""
    try:
        return "" if is_nobody(value) else read_text(value, "id")
    except BadEvent:
        return ""

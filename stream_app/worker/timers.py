"""Finding the customers to check: those whose timer is due, and after a swap everyone, once."""

import secrets

from churn_io.store import Store
from churn_io.store.control import Control
from churn_io.store.keys import SHARDS

CHECKS_AT_ONCE = 4096
SWEEP_PAGE = 1024
"""Small, as live events wait behind each page for as long as the sweep lasts."""
_SWEEP_LEASE_SECONDS = 15


class Sweep:
    """A pass over all records under a new model. One worker makes it; if that dies, another starts again."""

    def __init__(self, store: Store) -> None:
        self._store, self._owner = store, secrets.token_hex(8)
        self._epoch = self._shard = self._cursor = 0

    def next_page(self, control: Control) -> list[str] | None:
        """The next customers to check, once the last page is done with. None if there is no pass to make."""
        store = self._store
        if control.swept >= control.epoch or not store.control.lease("sweep", self._owner, _SWEEP_LEASE_SECONDS):
            return None
        if self._epoch != control.epoch:
            # From here on no worker can slip in a record under the old model behind us.
            store.control.advance_shards(epoch=control.epoch)
            self._epoch, self._shard, self._cursor = control.epoch, 0, 0
        if self._shard == SHARDS:
            store.control.advance(swept=self._epoch)
            store.control.lease("sweep", self._owner, 0)
            return None
        self._cursor, page = store.customers.scan(self._shard, self._cursor, SWEEP_PAGE)
        self._shard += self._cursor == 0
        return list(page)

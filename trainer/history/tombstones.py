"""The archive's own list of who has been forgotten, which survives the loss of Redis."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_core.arrays import Ints
from churn_core.errors import UserError
from churn_core.events.forgotten import Forgotten, ids_named_in, without_forgotten
from churn_core.events.ids import usual_spelling
from churn_core.events.log import EventLog
from churn_core.events.notes import LINKS
from churn_io.disk import write_whole
from churn_io.store.keys import digest_of
from churn_io.tombstones import Tombstone, erased_before


class Tombstones:
    def __init__(self, file: Path, group: str) -> None:
        self._file = file
        self._group = group
        try:
            self.entries = msgspec.json.decode(file.read_bytes(), type=dict[str, Tombstone]) if file.exists() else {}
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UserError(
                f"{file} is damaged ({error}). Restore it from a backup, or remove it: the trainer and `rebuild` "
                "write it again from the tombstones in Redis and on the erasures topic."
            ) from None

    def save(self) -> None:
        write_whole(self._file, msgspec.json.encode(self.entries))

    def allowed(self, log: EventLog) -> tuple[EventLog, set[str]]:
        """The log without what it says of forgotten customers, and the ids of those among them who have returned."""
        ids = {*log.customers, *map(usual_spelling, log.customers), *ids_named_in(log.notes)} if self.entries else ()
        found = ((customer, self.entries.get(digest_of(self._group, customer.encode()))) for customer in ids)
        return without_forgotten(
            log, {usual_spelling(customer): Forgotten(each.before, each.absent) for customer, each in found if each}
        )

    def note_returns(self, ids: Iterable[str]) -> None:
        digests = (digest_of(self._group, customer.encode()) for customer in ids)
        if absent := [digest for digest in digests if digest in self.entries and self.entries[digest].absent]:
            self.entries |= {digest: msgspec.structs.replace(self.entries[digest], absent=False) for digest in absent}
            self.save()

    def erased(self, table: pa.Table) -> pa.Array:
        """For each row of a table, whether a tombstone erases it."""
        limits = self._limits(table["customer_id"])
        if "value" in table.column_names:
            # A note that links two ids is erased if either of them has been forgotten.
            is_link = pc.is_in(table["kind"], pa.array(LINKS))
            limits = np.maximum(limits, self._limits(pc.if_else(is_link, table["name"], table["customer_id"])))
        return pa.array(table["timestamp"].cast(pa.int64()).to_numpy() < limits, pa.bool_())

    def _limits(self, ids: pa.ChunkedArray) -> Ints:
        customers = ids.combine_chunks().dictionary_encode()
        limits: Ints = self._erased_before(customers.dictionary.to_pylist())[customers.indices.to_numpy()]
        return limits

    def _erased_before(self, customers: list[str]) -> Ints:
        before = partial(erased_before, self.entries, self._group)
        return np.array([max(map(before, {each, usual_spelling(each)})) for each in customers], np.int64)

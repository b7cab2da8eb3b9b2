"""The archive's own list of who has been forgotten, which outlives Redis."""

from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from churn_core.arrays import Ints
from churn_core.errors import UserError
from churn_core.events.log import EventLog
from churn_core.times import NEVER
from churn_io.disk import write_whole
from churn_io.store.keys import digest_of
from churn_io.tombstones import Tombstone


class Tombstones:
    def __init__(self, file: Path, group: str) -> None:
        self._file, self._group = file, group
        try:
            self.entries = msgspec.json.decode(file.read_bytes(), type=dict[str, Tombstone]) if file.exists() else {}
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise UserError(
                f"{file} is damaged ({error}). Restore it from a backup, or remove it: the trainer and `rebuild` "
                "write it again from the tombstones in Redis and on the erasures topic."
            ) from None

    def save(self) -> None:
        write_whole(self._file, msgspec.json.encode(self.entries))

    def allowed(self, log: EventLog) -> EventLog:
        if not self.entries:
            return log
        return log.where(log.rows["time"] >= self._erased_before(log.customers)[log.owners])

    def erased(self, table: pa.Table) -> pa.Array:
        customers = table["customer_id"].combine_chunks().dictionary_encode()
        limits = self._erased_before(customers.dictionary.to_pylist())[customers.indices.to_numpy()]
        return pa.array(table["timestamp"].cast(pa.int64()).to_numpy() < limits, pa.bool_())

    def _erased_before(self, customers: list[str]) -> Ints:
        found = (self.entries.get(digest_of(self._group, customer.encode())) for customer in customers)
        return np.array([tombstone.before if tombstone else NEVER for tombstone in found], np.int64)

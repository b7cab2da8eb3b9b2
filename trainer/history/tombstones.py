"""The archive's own list of who has been forgotten, which survives the loss of Redis."""

from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from churn_core.arrays import Ints
from churn_core.errors import UserError
from churn_core.events.ids import usual_spelling
from churn_core.events.log import EventLog
from churn_core.events.notes import LINKS
from churn_io.disk import write_whole
from churn_io.tombstones import Tombstone, erased_before
from trainer.history.tables import table_of_notes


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

    def allowed(self, log: EventLog) -> EventLog:
        """The log without the events and notes that forgotten customers had before they were forgotten."""
        if not self.entries:
            return log
        notes = list(compress(log.notes, pc.invert(self.erased(table_of_notes(log.notes))).to_pylist()))
        return replace(log.where(log.rows["time"] >= self._erased_before(log.customers)[log.owners]), notes=notes)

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

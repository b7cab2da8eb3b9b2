"""A customer's record in Redis: a head, and a log that grows by whole chunks.

The head is a PREFIX, the blocks of HEAD, the model's state, and the newest rows. When those rows pass TAIL_BYTES,
they become the log's next chunk. A chunk never changes: a window that must be rewritten gets a new log.
"""

from itertools import chain
from typing import Any

import numpy as np

from churn_core.alerts.alert import encode_alert
from churn_core.arrays import Ints, Structs, bounds_of, ranges
from churn_core.events.window import Windows
from churn_core.monitor.context import Context
from churn_core.monitor.customers import HEAD, Customers
from churn_core.times import FOREVER, NEVER
from churn_io.monitor.packing import Bytes, copy_bytes, joined, pack_rows, split, unpack_rows
from churn_io.store.at_risk import search_entries
from churn_io.store.customers import REVISION, CustomerStore, Loaded, Write
from churn_io.store.errors import StateLost
from churn_io.store.keys import digest_of

TAIL_BYTES = 512
PREFIX = np.dtype([("revision", "<u8"), ("log", "<u8"), ("chunks", "<u2"), ("state_bytes", "<u2")])
BLOCKS = {"prefix": PREFIX, **HEAD}
FIXED = np.dtype(list(BLOCKS.items()))
_CHUNK_FIELD = np.dtype([("log", "<u8"), ("number", "<u2")])
_random = np.random.default_rng()


def blank_head() -> Structs:
    head = np.zeros(1, FIXED)
    head["tracking"] = Customers.blank([""], None).tracking
    return head


_ABSENT = blank_head().tobytes()


class LogReplaced(Exception):
    """Another process rewrote a window after its head was loaded. Load the customers again."""


class Records:
    """Some customers as they were loaded, and then the writes that store what has become of them."""

    def __init__(self, store: CustomerStore, loaded: Loaded, ids: list[str], context: Context) -> None:
        self._store, self.loaded, self._epoch = store, loaded, context.epoch
        self._data, bounds = joined([head or _ABSENT for head in loaded.heads])
        places, count, width = bounds[:-1].copy(), len(ids), context.model.state_width if context.model else 0
        head = {name: self._take(places, kind.itemsize).view(kind).ravel() for name, kind in BLOCKS.items()}
        self._prefix, self._tracking = head.pop("prefix"), head["tracking"].copy()
        self._joined_at = head["summary"]["joined_at"].copy()

        # New weights never read an old hidden state, nor old weights a new one.
        generation, state_bytes = self._tracking["generation"], self._prefix["state_bytes"].astype(np.int64)
        fresh = (state_bytes == 4 * width) & (width > 0) & (context.epoch <= generation)
        fresh &= generation <= context.generation
        states = np.zeros((count, width), np.float32)
        copy_bytes(self._data, places, state_bytes * fresh, _bytes(states), np.arange(count) * 4 * width)
        self._tail_starts = places + state_bytes
        self._tail_lengths = bounds[1:] - self._tail_starts
        self._logs: dict[int, bytes] = {}
        self.customers = Customers(ids, head, states, fresh, self._windows)

    def _take(self, places: Ints, size: int) -> Bytes:
        out = np.empty(len(places) * size, np.uint8)
        copy_bytes(self._data, places, np.full(len(places), size), out, np.arange(len(places)) * size)
        places += size
        return out

    def _windows(self, chosen: Ints) -> Windows:
        logged = np.flatnonzero(self._prefix["chunks"][chosen])
        if unread := sorted(set(chosen[logged].tolist()) - self._logs.keys()):
            self._read_logs(np.array(unread))
        logs, log_bounds = joined([self._logs[index] for index in chosen[logged].tolist()])
        lengths = self._tail_lengths[chosen]
        lengths[logged] += np.diff(log_bounds)
        bounds = bounds_of(lengths)
        data, tail_lengths = np.empty(bounds[-1], np.uint8), self._tail_lengths[chosen]
        copy_bytes(logs, log_bounds[:-1], np.diff(log_bounds), data, bounds[logged])
        copy_bytes(self._data, self._tail_starts[chosen], tail_lengths, data, bounds[1:] - tail_lengths)
        return unpack_rows(data, bounds, self._joined_at[chosen])

    def _read_logs(self, chosen: Ints) -> None:
        owners, fields = self._chunks_of(chosen)
        chunks: list[Any] = self._store.read("logs", fields, self.loaded.shards[owners])
        if None in chunks:
            index = owners[chunks.index(None)]
            again = self._store.load([self.loaded.ids[index]], self.loaded.shards[[index]])
            raise StateLost if again.heads[0] == self.loaded.heads[index] else LogReplaced
        edges = [*owners.searchsorted(chosen).tolist(), len(owners)]
        for number, index in enumerate(chosen.tolist()):
            self._logs[index] = b"".join(chunks[edges[number] : edges[number + 1]])

    def _chunks_of(self, chosen: Ints) -> tuple[Ints, list[bytes]]:
        counts = self._prefix["chunks"][chosen].astype(np.int64)
        owners = chosen.repeat(counts)
        return owners, _chunk_fields(self._prefix["log"][owners], ranges(np.zeros_like(counts), counts))

    def rewrite_indexes(self) -> None:
        """Have every timer and place on the list written, as Redis may have lost those alone."""
        self._tracking["due"], self._tracking["listed_spend"] = FOREVER, -1
        self.customers.changed |= self.customers.exists

    def revisions(self) -> Structs:
        revisions = np.empty(len(self._prefix), REVISION)
        revisions["revision"], revisions["id_length"] = self._prefix["revision"], list(map(len, self.loaded.ids))
        return revisions

    def writes(self) -> list[Write]:
        customers, ids = self.customers, self.loaded.ids
        changed = np.flatnonzero(customers.changed)
        messages = [
            (index, ("holdout" if alert.data.held_out else "alerts", ids[index], encode_alert(alert)))
            for index, alert in customers.alerts
        ]
        messages += [(index, ("scores", ids[index], body)) for index, body in dict(customers.scores).items()]
        messages.sort(key=lambda pair: pair[0])
        owners = np.array([index for index, _ in messages], np.int64)
        writes = [*self._record_writes(changed), *self._index_writes(changed)]
        return [
            Write("", "ids", changed, self._ids(changed)),
            Write("", "unsent", owners, [message for _, message in messages]),
            *(write for write in writes if len(write.owners)),
        ]

    def _record_writes(self, changed: Ints) -> list[Write]:
        customers, prefix = self.customers, self._prefix.take(changed)
        exists, replaced = customers.exists[changed], (customers.rewritten | customers.erased)[changed]
        old_chunks = self._chunks_of(changed[replaced])
        new_rows, new_bounds = pack_rows(customers.new_rows)
        # The rows that belong in each head: the tail that it had, and the new ones.
        pieces = [
            (self._data, self._tail_starts[changed], self._tail_lengths[changed] * ~replaced),
            (new_rows, new_bounds[changed], np.diff(new_bounds)[changed] * exists),
        ]
        full = pieces[0][2] + pieces[1][2] > TAIL_BYTES
        prefix["chunks"][replaced] = 0
        prefix["revision"], new_logs = _random.integers(1, 2**64, (2, len(changed)), np.uint64)
        prefix["log"] = np.where(prefix["chunks"], prefix["log"], new_logs)
        chunk_fields = _chunk_fields(prefix["log"][full], prefix["chunks"][full])
        chunks = _assemble([(data, starts[full], lengths[full]) for data, starts, lengths in pieces])
        prefix["chunks"] += full

        state_bytes = 4 * customers.states.shape[1]
        prefix["state_bytes"] = (customers.fresh & (customers.tracking["generation"] >= self._epoch))[changed]
        prefix["state_bytes"] *= state_bytes
        blocks = [(prefix, np.arange(len(changed))), *((getattr(customers, name), changed) for name in HEAD)]
        heads = _assemble(
            [(_bytes(block), at * block.itemsize, np.full(len(at), block.itemsize)) for block, at in blocks]
            + [(_bytes(customers.states), changed * state_bytes, prefix["state_bytes"].astype(np.int64))]
            + [(data, starts, lengths * ~full) for data, starts, lengths in pieces]
        )
        writes = [
            Write("HDEL", "logs", *old_chunks),
            Write("HSET", "logs", changed[full], _pairs(chunk_fields, chunks)),
        ]
        if exists.all():
            return [*writes, Write("HSET", "heads", changed, _pairs(self._ids(changed), heads))]
        # Someone with no events keeps a tombstone, if they have events to refuse or a sequence to carry on.
        remembered = (customers.tracking["erased_before"] != NEVER) | (customers.status["sequence"] > 0)
        kept, buried = np.flatnonzero(exists), np.flatnonzero(~exists & remembered[changed])
        digests = [digest_of(self._store.group, customer) for customer in self._ids(changed[buried])]
        return [
            *writes,
            Write("HSET", "heads", changed[kept], _pairs(self._ids(changed[kept]), [heads[i] for i in kept])),
            Write("HDEL", "heads", changed[~exists], self._ids(changed[~exists])),
            Write("HSET", "erased", changed[buried], _pairs(digests, [heads[i] for i in buried])),
        ]

    def _index_writes(self, changed: Ints) -> list[Write]:
        old, new = self._tracking.take(changed), self.customers.tracking.take(changed)
        due, spend, was_listed = new["due"], new["listed_spend"], old["listed_spend"] >= 0
        armed, moved = (due != old["due"]) & (due < FOREVER), (spend != old["listed_spend"]) & (spend >= 0)
        disarmed = changed[(due != old["due"]) & (due >= FOREVER)]
        added, removed = changed[(spend >= 0) & ~was_listed], changed[(spend < 0) & was_listed]
        entries, old_entries = (
            [entry for index in each.tolist() for entry in search_entries(self.customers.ids[index])]
            for each in (added, removed)
        )
        return [
            Write("ZADD", "timers", changed[armed], _pairs(due[armed].tolist(), self._ids(changed[armed]))),
            Write("ZREM", "timers", disarmed, self._ids(disarmed)),
            Write("ZADD", "listed", changed[moved], _pairs(spend[moved].tolist(), self._ids(changed[moved]))),
            Write("ZREM", "listed", removed, self._ids(removed)),
            Write("ZADD", "search", added, _pairs([0] * len(entries), entries)),
            Write("ZREM", "search", removed, old_entries),
        ]

    def _ids(self, chosen: Ints) -> list[bytes]:
        return list(map(self.loaded.ids.__getitem__, chosen.tolist()))


def _bytes(array: Structs) -> Bytes:
    return array.reshape(-1).view(np.uint8)


def _pairs(firsts: list[Any], seconds: list[Any]) -> list[Any]:
    return list(chain.from_iterable(zip(firsts, seconds, strict=True)))


def _chunk_fields(logs: Structs, numbers: Structs) -> list[bytes]:
    fields = np.empty(len(logs), _CHUNK_FIELD)
    fields["log"], fields["number"] = logs, numbers
    values: list[bytes] = fields.view(f"V{fields.itemsize}").tolist()
    return values


def _assemble(pieces: list[tuple[Bytes, Ints, Ints]]) -> list[bytes]:
    """Values made of a run from each piece. A piece is some bytes, and each value's start and length in them."""
    bounds = bounds_of(np.sum([lengths for _, _, lengths in pieces], 0))
    out, places = np.empty(bounds[-1], np.uint8), bounds[:-1].copy()
    for data, starts, lengths in pieces:
        copy_bytes(data, starts, lengths, out, places)
    return split(out, bounds)

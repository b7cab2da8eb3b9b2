"""A customer's record, and its stored form: a header, then the model's state, then the window's rows."""

from dataclasses import dataclass, field

import numpy as np

from churn_core.alerts.alert import Alert, encode_alert
from churn_core.alerts.policy import STATUS
from churn_core.alerts.scores import UNSCORED
from churn_core.arrays import Floats, Ints, Mask, Structs, bounds_of
from churn_core.errors import UserError
from churn_core.events.facts import facts_of
from churn_core.events.rows import ROW
from churn_core.events.window import PINS, Windows
from churn_core.model.scoring import Model
from churn_core.model.snapshot import Snapshot
from churn_core.times import FOREVER, NEVER
from churn_io.store.customers import ENTRY, Writes

RECORD_FORMAT = 1
HEADER = np.dtype(
    [
        ("format", "u1"),
        ("revision", "<u8"),  # commit.lua reads these eight bytes
        ("epoch", "<i8"),  # of the model that made the state and armed the timer
        ("state_width", "<u2"),  # zero where the state is stale, and so not stored
        ("due", "<i8"),
        ("checked_at", "<i8"),
        ("risk", "<f4"),  # these two as of the last check
        ("value_at_risk", "<f4"),
        ("band", "u1"),  # as last sent to the scores topic
        ("erased_before", "<i8"),  # earlier events are refused
        ("forgotten", "?"),  # on request, rather than for being dormant
        ("pins", PINS),
        ("status", STATUS),
    ]
)


def blank_header() -> Structs:
    header = np.zeros(1, HEADER)
    header["format"], header["due"] = RECORD_FORMAT, FOREVER
    return header


_ABSENT = blank_header().tobytes()
_revisions = np.random.default_rng()


@dataclass
class Records:
    """Some customers' records while they are worked on. Nothing is stored until `writes` is committed."""

    customers: list[str]
    header: Structs
    windows: Windows
    states: Floats
    fresh: Mask
    """Whose state is the current model's, for the whole of their window."""
    loaded: Structs
    """The headers as they were read."""
    stored_rows: Ints
    """How many of each window's first rows are as they were read."""
    changed: Mask
    expired: Mask
    alerts: list[tuple[int, Alert]] = field(default_factory=list)
    scores: list[tuple[int, str, bytes]] = field(default_factory=list)
    """Messages for the scores topic. An empty one removes the customer from it."""
    wave: bool = False
    """More customers were to be raised than the context had room for."""

    @staticmethod
    def unpack(customers: list[str], stored: list[bytes | None], epoch: int, state_width: int) -> "Records":
        """A state from another epoch is left unread, so new weights never meet an old hidden state."""
        values = [value or _ABSENT for value in stored]
        size = HEADER.itemsize
        header = np.frombuffer(bytearray().join([value[:size] for value in values]), HEADER)
        if (header["format"] != RECORD_FORMAT).any():
            raise UserError("Redis holds customer records from a newer churnwatch. Upgrade this process.")
        fresh = (header["epoch"] == epoch) & (header["state_width"] == state_width) & (state_width > 0)
        states = np.zeros((len(values), state_width), np.float32)
        end = size + 4 * state_width
        current = b"".join([values[index][size:end] for index in np.flatnonzero(fresh).tolist()])
        states[fresh] = np.frombuffer(current, np.float32).reshape(int(fresh.sum()), state_width)
        starts = size + 4 * header["state_width"].astype(np.int64)
        rows = bytearray().join([memoryview(value)[at:] for value, at in zip(values, starts.tolist(), strict=True)])
        lengths = (np.fromiter(map(len, values), np.int64, len(values)) - starts) // ROW.itemsize
        windows = Windows(np.frombuffer(rows, ROW), bounds_of(lengths), header["pins"].copy())
        unmarked = np.zeros(len(values), np.bool_)
        return Records(customers, header, windows, states, fresh, header.copy(), lengths, unmarked, unmarked.copy())

    @property
    def status(self) -> Structs:
        return self.header["status"]

    @property
    def exists(self) -> Mask:
        return self.windows.lengths > 0

    def erase(self, chosen: Ints, before: Ints) -> None:
        """With a time, a tombstone stays. With NEVER, nothing does."""
        self.scores += [(index, "scores", b"") for index in chosen[self.header["band"][chosen] != UNSCORED].tolist()]
        header = np.repeat(blank_header(), len(chosen))
        header["status"]["sequence"] = self.status["sequence"][chosen]
        header["forgotten"] = self.header["forgotten"][chosen]
        header["erased_before"] = np.maximum(before, self.header["erased_before"][chosen])
        self.header[chosen], self.windows.pins[chosen] = header, header["pins"]
        self.fresh[chosen], self.stored_rows[chosen] = False, self.windows.lengths[chosen]
        self.changed[chosen] = self.expired[chosen] = True

    def reindex(self) -> None:
        """Have the commit write every timer and index entry, as Redis may have lost those alone."""
        self.loaded["due"], self.loaded["value_at_risk"] = -1, np.nan
        self.changed |= self.exists

    def refresh(self, model: Model, chosen: Ints) -> None:
        """Recompute whichever of these states are stale."""
        stale = chosen[~self.fresh[chosen]]
        if len(stale):
            self.states[stale] = model.states_of(self.windows.take(stale))
            self.fresh[stale] = True

    def snapshot(self, model: Model, chosen: Ints, at: Ints) -> Snapshot:
        """These customers as of the events before each one's time."""
        facts = facts_of(self.windows, model.card.horizon, chosen)
        cut = facts["last_row"] >= at
        self.refresh(model, chosen[~cut])
        states = self.states[chosen]
        if cut.any():
            earlier = Snapshot.of(model, self.windows.take(chosen[cut]).before(at[cut]))
            facts[cut], states[cut] = earlier.facts, earlier.states
        return Snapshot(model, facts, states)

    def writes(self) -> Writes:
        header, loaded = self.header, self.loaded
        header["revision"] = _revisions.integers(1, 2**64, len(header), np.uint64)
        header["pins"] = self.windows.pins
        header["state_width"] = self.fresh * self.states.shape[1]
        chosen = np.flatnonzero(self.changed)

        entries = np.zeros(len(header), ENTRY)
        entries["revision"], entries["due"] = loaded["revision"], header["due"]
        entries["rearm"] = header["due"] != loaded["due"]
        # The held-out stay off the list too, or someone would act on them.
        listed, was_listed = (status["at_risk"] & ~status["held_out"] for status in (self.status, loaded["status"]))
        entries["at_risk"], entries["value_at_risk"] = listed, header["value_at_risk"]
        entries["reindex"] = (listed != was_listed) | (listed & (header["value_at_risk"] != loaded["value_at_risk"]))
        entries["remove"] = self.expired
        # Rows that Redis has already are not sent again: the script keeps them.
        entries["kept_from"] = HEADER.itemsize + 4 * loaded["state_width"].astype(np.int64)
        entries["kept_size"] = self.stored_rows * ROW.itemsize
        entries["head_size"] = HEADER.itemsize + 4 * header["state_width"].astype(np.int64)
        entries["head_size"][self.expired & (header["erased_before"] == NEVER)] = 0
        new_rows = (self.windows.lengths - self.stored_rows)[chosen]
        entries = entries.take(chosen)
        entries["tail_size"] = new_rows * ROW.itemsize

        heads = np.hstack([header.view(np.uint8).reshape(len(header), HEADER.itemsize), self.states.view(np.uint8)])
        tail_starts = (self.windows.bounds[chosen + 1] - new_rows) * ROW.itemsize
        messages = [
            (i, "holdout" if a.data.held_out else "alerts", encode_alert(a)) for i, a in self.alerts
        ] + self.scores
        return Writes(chosen, entries, heads, self.windows.rows.view(np.uint8), tail_starts, messages)

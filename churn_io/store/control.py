"""The small values that all processes share. They lie in one hash, so that one read gives them all at one moment."""

from collections.abc import Mapping
from typing import Any, NamedTuple, get_type_hints

import msgspec

from churn_core.alerts.outcomes import Outcomes
from churn_core.alerts.policy import MissingOrders, PolicyChoices
from churn_core.errors import UserError
from churn_core.times import NEVER
from churn_io.clock import wall_clock
from churn_io.store.connection import Connection, Script, flattened
from churn_io.store.keys import STORE_FORMAT, Keys

MAX_NAMES = 10_000
NEXT_GENERATION = "*"

HOLDS = {
    "paused": "paused by hand. `churnwatch resume` lifts it.",
    "breaker": "a sudden wave of alerts tripped the breaker. Check the feeds; `churnwatch resume` lets it through.",
    "outage": "orders fell far below their usual rate{outage_note}. Have any missing orders sent. The hold ends by "
    "itself, when they come or a grace period after the gap.",
    "gap": "{gap_note} The hold ends by itself after a horizon. If the trainer archived those events, "
    "`churnwatch rebuild` restores them and lifts the hold. If not, send them again, and run `churnwatch resume`.",
    "source": "{source_note}",
    "pull": "`pull` has yet to catch up with the shop. The hold ends by itself once it has. If `pull` is no longer "
    "wanted, run `churnwatch pull --retire`.",
}

_RAISE_FIELDS = Script("raise_fields")
_LEASE = Script("lease")
_NEW_GENERATION = Script("new_generation")


class Metadata(msgspec.Struct, frozen=True):
    format: int = 0
    """The version of the stored format. It is zero until the store has been created."""
    migrating: bool = False
    rebuilding: bool = False
    forgot_at: int = NEVER
    currency: str = ""
    """The shop's currency where no setting names one. See `StoredCurrency`."""
    orders_indexed_from: int = 0
    """The generation from which commits keep the index of orders. Zero until a refund needs it."""


class StreamTime(msgspec.Struct, frozen=True):
    clock: int = NEVER
    since: int = NEVER
    """When monitoring began."""
    caught_up: bool = False
    """Whether the workers have ever read all that the topics held when they first started."""
    imported: int = NEVER
    """The stream time at which the last import marked customers as at risk without alerts."""
    activity: int = NEVER
    """The time of the latest events of any kind."""
    moved_at: int = NEVER
    """When, by the wall clock and to within a minute, a worker last moved the clock."""
    pulled_until: int = NEVER
    """The start of the last round that `pull` finished. Kafka has every change that the shop made before then."""
    pull_read_until: int = NEVER
    """The latest `pulled_until` all of whose events the workers have read."""
    queue_served_at: int = NEVER
    places_used_until: int = NEVER
    """Together with `queue_served_at`, this paces the alerts under a weekly limit. See `Allowance`."""


class ModelState(msgspec.Struct, frozen=True):
    live: str = ""
    epoch: int = 0
    """The generation at which the live model went live."""
    pinned: bool = False
    """True after a rollback. The trainer then publishes nothing until the model is released."""
    swept: int = 0
    """The latest generation under which every customer has been checked."""
    refreshed_at: int = NEVER
    refresh_summary: str = ""


class StoredPolicy(msgspec.Struct, frozen=True):
    policy_version: int = 0
    threshold: float = 0.0
    """The threshold, or zero for `auto`."""
    holdout_share: float = 0.0
    first_time_buyers: int = -1
    """1 to alert about first-time buyers, 0 not to, and -1 to leave it to the definition."""
    min_value: float = 0.0
    alerts_per_week: int = 0
    """The weekly limit, or zero for no limit."""
    setting_threshold: float = -1.0
    setting_holdout_share: float = -1.0
    """The threshold and the hold-out share that a process's settings last gave. Each is -1 if none has given it."""

    @property
    def choices(self) -> PolicyChoices:
        first_time = None if self.first_time_buyers < 0 else bool(self.first_time_buyers)
        limit = self.alerts_per_week or None
        return PolicyChoices(self.threshold or None, self.holdout_share, first_time, self.min_value, limit)


class Holds(msgspec.Struct, frozen=True):
    paused: bool = False
    tripped: bool = False
    """True once the breaker has met a wave of alerts, until `resume`."""
    outage_until: int = NEVER
    outage_note: str = ""
    doubt_from: int = NEVER
    doubt_until: int = NEVER
    doubt_share: float = 0.0
    gap_until: int = NEVER
    """Alerts are held until then because Kafka lost unread events. It is FOREVER until the clock next moves."""
    gap_note: str = ""
    gap_from: int = NEVER
    """The feed time after which those events were lost."""
    source_note: str = ""
    """Why a service that fetches the shop's orders cannot, and what to do. That service sets it and empties it."""
    pull_needed_from: int = NEVER
    """Alerts are held until the workers have read a round of `pull` that started at this time or later."""
    pull_patience: int = 0
    """Alerts are held while the last round that was read is older than this. Zero means that no `pull` is expected."""
    alerts_waiting: int = 0
    """About how many customers would be raised now but for a hold or missing orders, as a worker last counted."""
    recheck: bool = False
    """True from a `resume` until the customers who waited for missing orders have been checked again."""
    resumed_at: int = NEVER
    """The stream time of the last `resume`. Earlier gaps hold nothing, and the breaker rests for a day after it."""

    @property
    def missing_orders(self) -> MissingOrders:
        return MissingOrders(self.doubt_from, self.doubt_until, self.doubt_share)


class Control(NamedTuple):
    metadata: Metadata
    time: StreamTime
    model: ModelState
    policy: StoredPolicy
    holds: Holds

    @staticmethod
    def of(fields: Mapping[str, Any]) -> "Control":
        return Control(*(msgspec.convert(fields, part, strict=False) for part in _PARTS))

    def fields(self) -> dict[str, Any]:
        return {name: value for part in self for name, value in msgspec.to_builtins(part).items()}

    @property
    def generation(self) -> int:
        return max(self.model.epoch, self.policy.policy_version)

    @property
    def queue_is_due(self) -> bool:
        """Whether the clock has moved since the queue under a weekly limit was last served."""
        return bool(self.policy.alerts_per_week) and self.time.queue_served_at < self.time.clock

    @property
    def holding(self) -> dict[str, bool]:
        """For each of HOLDS, whether it now keeps alerts from being raised."""
        holds = self.holds
        clock = self.time.clock
        ends = {"gap": holds.gap_until, "outage": holds.outage_until}
        flags = {"paused": holds.paused, "breaker": holds.tripped, "source": bool(holds.source_note)}
        return flags | {"pull": self.awaits_pull} | {name: clock < end for name, end in ends.items()}

    @property
    def awaits_pull(self) -> bool:
        holds = self.holds
        oldest = wall_clock() - holds.pull_patience if holds.pull_patience else NEVER
        return self.time.pull_read_until < max(holds.pull_needed_from, oldest)

    @property
    def why_held(self) -> str | None:
        return HOLDS[self.hold].format(**msgspec.structs.asdict(self.holds)) if self.hold else None

    @property
    def hold(self) -> str | None:
        return next((name for name, holding in self.holding.items() if holding), None)


_PARTS = get_type_hints(Control).values()


class ControlStore:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._redis = redis
        self._keys = keys

    def create(self) -> None:
        """Create an empty store, unless there is one.

        The control hash is made last, so it shows that the shards exist.
        """
        self._redis.run([("HSETNX", shard.meta, "version", STORE_FORMAT) for shard in self._keys.shards])
        self._redis.client.hsetnx(self._keys.control, "format", STORE_FORMAT)

    def read(self) -> Control:
        stored = self._redis.client.hgetall(self._keys.control)
        control = Control.of({name.decode(): value.decode() for name, value in stored.items()})
        if control.metadata.format > STORE_FORMAT:
            raise UserError(f"Redis holds state of format {control.metadata.format}, from a newer churnwatch. Upgrade.")
        return control

    def set(self, **fields: int | float | str) -> None:
        values = {name: int(value) if isinstance(value, bool) else value for name, value in fields.items()}
        self._redis.client.hset(self._keys.control, mapping=values)

    def raise_to(self, **fields: int) -> None:
        """Raise each field to at least the given number.

        No field ever falls, so any process may do this at any time.
        """
        self._redis.one(_RAISE_FIELDS([self._keys.control], "format", *flattened(fields)))

    def new_generation(self, fields: Mapping[str, Any], *, seen_epoch: int | None = None, entry: bytes = b"") -> bool:
        """Set fields and add an entry to the models' history, in one step.

        Gives False if `seen_epoch` is out of date.
        """
        arguments = "" if seen_epoch is None else seen_epoch, wall_clock(), entry, *flattened(fields)
        return bool(self._redis.one(_NEW_GENERATION([self._keys.control, self._keys.history], *arguments)))

    def change_policy(self, changes: Mapping[str, float]) -> None:
        """Set some fields of `StoredPolicy`. A new generation starts only if the policy really changes."""
        old = self.read().policy
        changed = msgspec.structs.replace(old, **changes).choices != old.choices
        self.new_generation({**changes, **({"policy_version": NEXT_GENERATION} if changed else {})})

    def adopt_settings(self, threshold: float | str | None, holdout_share: float | None) -> None:
        """Take a process's settings into the policy if they have changed, so that a restart undoes no `policy set`."""
        stored = self.read().policy
        changes = dict[str, float]()
        for name, given in (("threshold", threshold), ("holdout_share", holdout_share)):
            value = 0.0 if isinstance(given, str) else given
            if value is not None and value != getattr(stored, f"setting_{name}"):
                changes |= {name: value, f"setting_{name}": value}
        if changes:
            self.change_policy(changes)

    def index_orders(self) -> None:
        """Start to index orders by customer. The new epoch causes a pass over every customer, which fills the index."""
        if not (control := self.read()).metadata.orders_indexed_from:
            fields = dict.fromkeys(("epoch", "orders_indexed_from"), NEXT_GENERATION)
            if not self.new_generation(fields, seen_epoch=control.model.epoch):
                self.index_orders()

    def resume(self) -> None:
        """Lift every hold, and take the orders up to now as complete."""
        control = self.read()
        doubted = control.hold or control.holds.doubt_until
        resumed_at = max(control.time.clock, control.time.activity) if doubted else control.holds.resumed_at
        recheck = control.holds.recheck or control.holds.doubt_until != NEVER
        self.set(**msgspec.to_builtins(Holds(resumed_at=resumed_at, recheck=recheck)))

    def ask_for_a_pull(self) -> None:
        """Where `pull` is kept running, hold alerts until its next round, which it then starts at once."""
        if self.read().holds.pull_patience:
            self.raise_to(pull_needed_from=wall_clock())

    def retire_pull(self) -> None:
        self.set(pull_patience=0, pull_needed_from=NEVER, source_note="")

    def lease(self, job: str, owner: str, seconds: float) -> bool:
        """Take or renew the sole right to do a job, and say whether we have it. Zero seconds gives the right up."""
        return bool(self._redis.one(_LEASE([self._keys.lease(job)], owner, int(seconds * 1000))))

    def save_outcomes(self, outcomes: Outcomes) -> None:
        self._redis.client.set(self._keys.outcomes, msgspec.json.encode(outcomes))

    def outcomes(self) -> Outcomes | None:
        stored = self._redis.client.get(self._keys.outcomes)
        return msgspec.json.decode(stored, type=Outcomes) if stored else None

    def remember_names(self, names: Mapping[int, str]) -> None:
        """Store the names of event types and traits, for showing to people. Windows hold only their codes."""
        capacity = MAX_NAMES - self._redis.client.hlen(self._keys.names)
        if names and capacity > 0:
            self._redis.client.hset(self._keys.names, mapping=dict(list(names.items())[:capacity]))

    def names(self) -> dict[int, str]:
        return {int(code): name.decode() for code, name in self._redis.client.hgetall(self._keys.names).items()}

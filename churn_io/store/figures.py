"""The shop's figures as the trainer has recorded them."""

from collections.abc import Collection, Mapping

import msgspec

from churn_core.alerts.scores import Stage
from churn_core.cohorts import BY_MONTH, Cohorts, field_among
from churn_core.errors import UserError
from churn_io.store.connection import Connection
from churn_io.store.keys import Keys


class Total(msgspec.Struct):
    customers: int
    value: float
    """The sum of their usual spend in a horizon, or of their monthly value if they are subscribers."""
    value_at_risk: float
    query: str = ""
    """The parameters with which the worklist, or `/api/at-risk`, lists exactly these customers. Empty in the past."""


class Week(msgspec.Struct):
    """The overview's figures as they stood at one moment. The stages leave out the hold-out."""

    end: str
    stages: dict[Stage, Total]
    model_version: str
    policy: str
    """The policy that was in force, as `policy_mark` writes it."""
    estimated: bool = False
    """True if this was worked out afterwards, because churnwatch was not running then."""
    recorded_at: int = 0
    changes: list[str] = []
    """What changed since the week before, besides the customers: any of "model", "policy" and "hold-out"."""
    moves: dict[str, Total] = {}
    """What happened in the seven days before. An estimate has none."""
    held_out: int | None = None
    """How many customers were in the hold-out, if that was recorded."""

    @property
    def holdout_share(self) -> float:
        return float(msgspec.json.decode(self.policy)[0]["holdout_share"])


class RecordedFigures:
    def __init__(self, redis: Connection, keys: Keys) -> None:
        self._client = redis.client
        self._keys = keys

    def days(self) -> dict[str, Week]:
        """The last figures of each day, by its date."""
        stored = self._client.hgetall(self._keys.days).items()
        return {date.decode(): msgspec.json.decode(day, type=Week) for date, day in stored}

    def put(self, days: Mapping[str, Week]) -> None:
        if days:
            self._client.hset(self._keys.days, mapping={date: msgspec.json.encode(day) for date, day in days.items()})

    def drop(self, dates: Collection[str]) -> None:
        if dates:
            self._client.hdel(self._keys.days, *dates)

    def cohort_fields(self) -> list[str]:
        return sorted({field.decode() for field in self._client.hkeys(self._keys.cohorts)} - {BY_MONTH})

    def cohorts(self, by: str) -> Cohorts:
        if self._client.hexists(self._keys.cohorts, BY_MONTH):
            by = field_among(self.cohort_fields(), by)
        if not (stored := self._client.hget(self._keys.cohorts, by)):
            raise UserError("No cohorts have been counted yet. An import counts them, and so does a running trainer.")
        return msgspec.json.decode(stored, type=Cohorts)

    def replace_cohorts(self, cohorts: Mapping[str, Cohorts]) -> None:
        if cohorts:
            self._client.hset(
                self._keys.cohorts, mapping={by: msgspec.json.encode(each) for by, each in cohorts.items()}
            )
        if outdated := {BY_MONTH, *self.cohort_fields()} - cohorts.keys():
            self._client.hdel(self._keys.cohorts, *outdated)

    def drop_cohorts_by_segment(self) -> None:
        """A segment's value may name a person, so an erasure does not wait until these are counted again."""
        if fields := self.cohort_fields():
            self._client.hdel(self._keys.cohorts, *fields)

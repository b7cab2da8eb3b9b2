"""The state of an installation, at a glance."""

import msgspec

from churn_core.times import NEVER, format_iso
from churn_io import kafka
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.control import HOLDS
from churn_io.store.customers import MayEvict, StateLost


class Status(msgspec.Struct):
    lag: int
    clock: str | None
    monitoring_since: str | None
    model_version: str | None
    last_refresh: str | None
    customers: int
    at_risk: int
    outbox: int
    timers_due: int
    held: str | None
    """Why no alert is being raised."""
    swap_pending: bool
    """Some customers have not been checked under the live model yet."""
    waiting_for: str | None


async def read_status(settings: Settings) -> Status:
    store = Store(settings)
    async with kafka.Topics.open(settings) as topics:
        starts, ends = await topics.starts(settings.source_topics), await topics.ends(settings.source_topics)
        has_read = not store.control.read().format and await topics.committed(settings.group, settings.source_topics)
    applied, control = store.control.applied(), store.control.read()
    census = store.customers.census(control.clock)
    waiting_for = None
    if control.rebuilding:
        waiting_for = "`churnwatch rebuild` to finish. Run it again if it was stopped."
    elif policy := store.redis.eviction_policy():
        waiting_for = f"a safe Redis. {MayEvict(policy)}"
    elif (not applied.intact) if control.format else has_read:
        waiting_for = f"a rebuild. {StateLost()}"
    elif not control.live:
        latest = control.refresh_summary or "Run `churnwatch trainer`, or `churnwatch models publish DIR`."
        waiting_for = f"a model; no alerts are raised until there is one. {latest}"
    elif control.since == NEVER:
        waiting_for = "a worker to read the topics to their end, with at least five orders in them."
    return Status(
        lag=applied.lag(ends, starts),
        clock=format_iso(control.clock) if control.clock else None,
        monitoring_since=format_iso(control.since) if control.since else None,
        model_version=control.live or None,
        last_refresh=control.refresh_summary or None,
        customers=census.customers,
        at_risk=census.at_risk,
        outbox=census.outbox,
        timers_due=census.timers_due if control.since and not control.hold else 0,
        held=f"{control.hold}: {HOLDS[control.hold]}" if control.hold else None,
        swap_pending=control.swept < control.epoch,
        waiting_for=waiting_for,
    )


def describe(status: Status) -> str:
    def spelt(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return f"{value:,}" if isinstance(value, int) else str(value or "-")

    fields = msgspec.structs.asdict(status)
    return "\n".join(f"{name.replace('_', ' '):<18}{spelt(value)}" for name, value in fields.items())

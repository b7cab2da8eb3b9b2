"""One refresh: fit a candidate to the archive, gate it, and publish it."""

import secrets
import time
from dataclasses import dataclass
from typing import Literal

import msgspec

from churn_core.errors import TooLittleHistory
from churn_core.model.bundle import Bundle
from churn_core.model.card import Churn
from churn_core.progress import Progress
from churn_core.times import NEVER, format_iso
from churn_io.clock import wall_clock
from churn_io.settings import Milliseconds, Settings
from churn_io.store import Store
from churn_io.store.control import Control
from churn_io.store.registry import Decision
from trainer.fitting.fit import MAX_EVENTS
from trainer.fitting.training import train_model
from trainer.gate import HOLDOUT_PERCENT, judge, split_holdout
from trainer.history.archive import Archive
from trainer.history.backfill import complete_until

LEASE_SECONDS = 20


@dataclass(frozen=True)
class Report:
    outcome: Literal["published", "refused", "waiting", "skipped"]
    summary: str


def churn_in_force(store: Store, settings: Settings) -> Churn:
    live = store.control.read().live
    return settings.churn or (store.registry.bundle(live).card.churn if live else "inactivity")


def refresh(store: Store, archive: Archive, settings: Settings, progress: Progress) -> Report:
    """The lease only saves work. What keeps two trainers from both publishing is the epoch."""
    owner, renewed_at = secrets.token_hex(8), time.monotonic()
    if not store.control.lease("refresh", owner, LEASE_SECONDS):
        return Report("skipped", "Another process is refreshing the model.")

    def renewing(task: str, done: int, total: int) -> None:
        nonlocal renewed_at
        progress(task, done, total)
        if time.monotonic() - renewed_at > LEASE_SECONDS / 4:
            store.control.lease("refresh", owner, LEASE_SECONDS)
            renewed_at = time.monotonic()

    try:
        report = _refresh(store, archive, settings, store.control.read(), renewing)
    except TooLittleHistory as error:
        report = Report("waiting", str(error))
    finally:
        store.control.lease("refresh", owner, 0)
    store.control.set(refreshed_at=wall_clock(), refresh_summary=report.summary)
    return report


def _refresh(store: Store, archive: Archive, settings: Settings, control: Control, progress: Progress) -> Report:
    if control.pinned:
        return Report("skipped", f"A rollback holds {control.live} in place. `churnwatch models release` lifts it.")
    live = store.registry.bundle(control.live).load() if control.live else None
    churn, horizon = churn_in_force(store, settings), settings.horizon
    if horizon is None and live and live.card.churn == churn:
        horizon = Milliseconds(live.card.horizon)

    events = archive.sample(MAX_EVENTS)
    until = complete_until(events, churn)
    if until == NEVER:
        raise TooLittleHistory("Too little history: there are no orders yet, and training needs weeks of them.")
    if live and (live.card.trained_until, live.card.churn, live.card.horizon) == (format_iso(until), churn, horizon):
        return Report("skipped", f"Nothing has happened since {control.live} was trained.")

    training, holdout = split_holdout(events.before(until))
    remarks: list[str] = []
    wanted = settings.model_copy(update={"churn": churn, "horizon": horizon})
    candidate = train_model(training, until, wanted, progress=progress, say=remarks.append)
    verdict = judge(candidate, live, training, holdout, until)
    candidate.card = msgspec.structs.replace(
        candidate.card, holdout_percent=HOLDOUT_PERCENT, metrics=candidate.card.metrics | verdict.figures
    )
    bundle, why = Bundle.of(candidate, wall_clock()), " ".join([f"{verdict.why}.", *remarks])
    version = bundle.card.version
    if verdict.passed:
        store.registry.add(bundle)
        if store.registry.go_live(Decision(version, "published", why, verdict.figures), seen_epoch=control.epoch):
            store.registry.prune()
            return Report("published", f"Published {version}: {why}")
        why = "the live model changed while it was being fitted."
    store.registry.note(Decision(version, "refused", why, verdict.figures))
    return Report("refused", f"Refused {version}: {why}")

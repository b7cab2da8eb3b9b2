"""One refresh: fit a candidate to the archive, gate it, and publish it."""

import secrets
import time
from dataclasses import dataclass
from typing import Literal

import msgspec

from churn_core.definitions.choice import choose_definition
from churn_core.errors import TooLittleHistory
from churn_core.events.feed import complete_until
from churn_core.model.bundle import Bundle
from churn_core.progress import Progress
from churn_core.times import NEVER, format_iso
from churn_io.clock import wall_clock
from churn_io.settings import Milliseconds, Settings
from churn_io.store import Store
from churn_io.store.control import ModelState
from churn_io.store.registry import Decision
from trainer.fitting.fit import MAX_EVENTS
from trainer.fitting.training import train_model
from trainer.gate import judge, yardsticks_among
from trainer.history.archive import Archive

LEASE_SECONDS = 20


@dataclass(frozen=True)
class Report:
    outcome: Literal["published", "refused", "waiting", "skipped"]
    summary: str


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
        report = _refresh(store, archive, settings, store.control.read().model, renewing)
    except TooLittleHistory as error:
        report = Report("waiting", str(error))
    finally:
        store.control.lease("refresh", owner, 0)
    store.control.set(refreshed_at=wall_clock(), refresh_summary=report.summary)
    return report


def _refresh(store: Store, archive: Archive, settings: Settings, control: ModelState, progress: Progress) -> Report:
    if control.pinned:
        return Report("skipped", f"A rollback holds {control.live} in place. `churnwatch models release` lifts it.")
    cards, events, horizon = store.registry.cards(), archive.sample(MAX_EVENTS), settings.horizon
    live = cards.get(control.live)
    choice = choose_definition(
        events, given=settings.churn, live=live.churn if live else None, horizon_given=horizon is not None
    )
    if horizon is None and live and live.churn == choice.kind.name():
        horizon = Milliseconds(live.horizon)
    until = complete_until(events, wall_clock(), choice.kind.feed_kinds())
    if until == NEVER:
        raise TooLittleHistory("Too little history: there are no orders yet, and training needs weeks of them.")
    if live and (live.trained_until, live.definition) == (format_iso(until), choice.kind(horizon or 0)):
        return Report("skipped", f"Nothing has happened since {control.live} was trained.")

    remarks = [] if live and live.churn == choice.kind.name() else [str(choice)]
    wanted = settings.model_copy(update={"horizon": horizon})
    candidate, selection = train_model(events, until, choice.kind, wanted, progress=progress, say=remarks.append)
    earlier = [cards[version] for version in store.registry.lineage() if version in cards]
    yardsticks = yardsticks_among(earlier, candidate.card, selection.period.cutoff)
    models = [store.registry.bundle(card.version).load() for card in yardsticks]
    verdict = judge(candidate, selection.trial, models, selection.period)
    candidate.card = msgspec.structs.replace(candidate.card, metrics=candidate.card.metrics | verdict.figures)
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

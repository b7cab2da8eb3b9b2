"""`import`: history goes into the archive and Redis, and raises no alerts."""

from collections.abc import Callable

from churn_core.events.log import EventLog
from churn_core.progress import Progress
from churn_io.monitor.erasure import tombstones_in
from churn_io.settings import Settings
from churn_io.store import Store
from trainer.history.archive import Archive
from trainer.history.backfill import Backfill, complete_until
from trainer.history.checkpoint import Checkpoints
from trainer.refresh import churn_in_force, refresh


def import_history(log: EventLog, settings: Settings, progress: Progress, say: Callable[[str], None]) -> None:
    store, archive, mirror = Store(settings), Archive(settings), Checkpoints(settings.data_dir)
    mirror.require_state(store)
    store.control.create()
    if not store.control.read().caught_up:
        store.control.adopt_policy(settings.threshold, settings.holdout_share)
    archive.erase(tombstones_in(store))
    archive.add_events(log)
    # With the model first, each customer is checked in the commit that loads them.
    if not store.control.read().live:
        say(refresh(store, archive, settings, progress).summary)
    until = complete_until(log, churn_in_force(store, settings))
    backfill = Backfill(store, settings, until)
    backfill.load(log, progress)
    backfill.finish()
    mirror.update(store)

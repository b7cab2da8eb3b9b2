"""`import`: history goes into the archive and Redis, and raises no alerts."""

from collections.abc import Callable

from churn_core.events.feed import complete_until
from churn_core.events.log import EventLog
from churn_core.progress import Progress
from churn_core.times import NEVER
from churn_io.clock import wall_clock
from churn_io.monitor.erasure import tombstones_in
from churn_io.monitor.live import LiveModel
from churn_io.monitor.opening import open_store
from churn_io.settings import Settings
from trainer.history.archive import Archive
from trainer.history.backfill import backfill, move_clock_after_import
from trainer.history.checkpoint import Checkpoints
from trainer.refresh import refresh


def import_history(log: EventLog, settings: Settings, progress: Progress, say: Callable[[str], None]) -> None:
    store, archive, checkpoints = open_store(settings), Archive(settings), Checkpoints(settings.data_dir)
    checkpoints.require_state(store)
    store.control.create()
    if not store.control.read().time.caught_up:
        store.control.adopt_settings(settings.threshold, settings.holdout_share)
    archive.check(thorough=True)
    archive.erase(tombstones_in(store))
    archive.add_events(log)
    # With the model first, each customer is checked in the commit that loads them.
    if not store.control.read().model.live:
        say(refresh(store, archive, settings, progress).summary)
    live = LiveModel(store, settings)
    until = complete_until(log, wall_clock(), orders_only=live.orders_move_the_clock(live.context()))
    backfill(live, log, until, progress)
    if until != NEVER:
        move_clock_after_import(live, until)
    checkpoints.update(store)

"""`rebuild`: Redis from the archive, and from the topics where the archive ends."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from churn_core.alerts.alert import RAISED, Alert
from churn_core.alerts.policy import STATUS
from churn_core.arrays import Structs
from churn_core.errors import UserError
from churn_core.monitor.checks import check_at_clock
from churn_core.monitor.context import Context
from churn_core.monitor.customers import Records
from churn_core.progress import Progress
from churn_core.times import NEVER, parse_iso
from churn_io.monitor.erasure import restore_tombstones, tombstones_in
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.customers import StateLost
from trainer.history.archive import Archive
from trainer.history.archiver import archive_now
from trainer.history.backfill import Backfill, complete_until
from trainer.history.checkpoint import Checkpoints
from trainer.refresh import churn_in_force

ROWS_PER_PASS = 10_000_000


class Statuses:
    """Each alerted customer's status, as their alerts tell it."""

    def __init__(self, alerts: Iterable[Alert]) -> None:
        self._index: dict[str, int] = {}
        self._statuses: Structs = np.zeros(1024, STATUS)
        for alert in alerts:
            self._hear(alert)

    def _hear(self, alert: Alert) -> None:
        index = self._index.setdefault(alert.subject, len(self._index))
        if index == len(self._statuses):
            self._statuses = np.concatenate([self._statuses, np.zeros_like(self._statuses)])
        status, data, raised = self._statuses[index], alert.data, alert.type == RAISED
        if data.sequence > status["sequence"]:
            status["sequence"], status["at_risk"], status["overdue"] = data.sequence, raised, data.trigger == "overdue"
            status["held_out"] = data.held_out
        if raised and (at := parse_iso(alert.time)) > status["raised_at"]:
            status["raised_at"] = at
            status["last_order"] = parse_iso(data.last_order_at) if data.last_order_at else NEVER

    def restore(self, records: Records) -> None:
        """A record that knows of a later alert keeps its own status."""
        exists = records.exists
        for position, customer in enumerate(records.customers):
            index = self._index.get(customer)
            if (
                index is not None
                and exists[position]
                and self._statuses[index]["sequence"] > records.status["sequence"][position]
            ):
                records.status[position], records.changed[position] = self._statuses[index], True


def rebuild(settings: Settings, progress: Progress) -> None:
    store, archive, mirror = Store(settings), Archive(settings), Checkpoints(settings.data_dir)
    progress("Archiving the topics", 0, 1)
    archive_now(archive, settings)
    progress("Archiving the topics", 1, 1)
    # Taken before the events are read: the archive may grow meanwhile, and workers must not skip that.
    offsets = {p: offset for p, offset in archive.offsets().items() if p[0] in settings.source_topics}
    if not archive.event_files.rows():
        raise UserError(f"The archive in {settings.data_dir} and the topics are empty. Check CHURNWATCH_DATA_DIR.")

    try:
        lost = not mirror.require_state(store).format
    except StateLost:
        lost = True
    if lost:
        # Workers wait until this is lifted, so that none meets a veteran as a newcomer.
        store.control.reopen()
        saved = mirror.checkpoint().control
        store.control.set(
            threshold=saved.threshold,
            holdout_share=saved.holdout_share,
            paused=int(saved.paused),
            outage_until=saved.outage_until,
        )
    mirror.restore_models(store)
    archive.erase(tombstones_in(store))
    restore_tombstones(store, archive.tombstones().entries)

    checkpoint, churn = mirror.checkpoint(), churn_in_force(store, settings)
    end = max(complete_until(archive.sample(ROWS_PER_PASS), churn), checkpoint.control.clock)
    since = checkpoint.settled if checkpoint.settled > NEVER else end
    statuses, began = Statuses(archive.alerts()), {checkpoint.control.since, checkpoint.control.imported} - {NEVER}

    def restore(records: Records, context: Context) -> None:
        statuses.restore(records)
        if lost:
            records.reindex()
        # Silent marks leave no alert to restore from, so they are made again, as of when they were made.
        for moment in sorted(began) if context.model else ():
            never_alerted = records.changed & records.exists & (records.status["sequence"] == 0)
            check_at_clock(records, never_alerted, replace(context, clock=moment, since=moment))

    backfill = Backfill(store, settings, since, restore)
    for low, high in archive.passes(ROWS_PER_PASS):
        backfill.load(archive.events(low, high), progress)

    store.control.advance_shards(feed=end - 1, offsets=offsets)
    if lost:
        monitoring = bool(store.control.read().live)
        store.control.advance(clock=end, since=since * monitoring, caught_up=int(monitoring))
        store.control.set(rebuilding=0)

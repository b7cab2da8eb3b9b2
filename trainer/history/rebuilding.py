"""`rebuild`: fills Redis again from the archive, after bringing the archive up to date with the topics."""

import numpy as np

from churn_core.errors import UserError
from churn_core.events.feed import complete_until
from churn_core.monitor.customers import Context
from churn_core.monitor.replay import mark_silently
from churn_core.progress import Progress
from churn_core.times import NEVER, SECOND, parse_iso
from churn_io.clock import wall_clock
from churn_io.customers.erasure import restore_tombstones, tombstones_in
from churn_io.customers.people import link
from churn_io.customers.records import Records
from churn_io.customers.recovery import StatusRecovery
from churn_io.customers.transaction import CustomerUpdater
from churn_io.opening import open_store
from churn_io.settings import Settings
from churn_io.store.connection import StateLost
from churn_io.store.control import StreamTime
from trainer.history.archive import Archive
from trainer.history.archiver import archive_now
from trainer.history.backfill import backfill, load_notes
from trainer.history.checkpoint import Checkpoints
from trainer.history.migrations import record_kept_sides
from trainer.history.recomputing import split_waiting_customers
from trainer.history.summaries import record_summaries

ROWS_PER_PASS = 10_000_000
FLOOR_EPOCH = parse_iso("2025-01-01")
"""A new floor under `sequence` is the seconds since then. It passes all that an earlier floor can have led to, even on
a machine that is lost, and it fits a receiver's signed 32 bits until 2093."""


def rebuild(settings: Settings, progress: Progress) -> str | None:
    """Gives a description of what the archive is known to lack, or None if it is whole."""
    store = open_store(settings)
    archive = Archive(settings)
    checkpoints = Checkpoints(settings.data_dir)
    progress("Archiving the topics", 0, 1)
    archive_now(archive, settings)
    progress("Archiving the topics", 1, 1)
    # The offsets are read before the events. The archive may grow meanwhile, and workers must not skip the new part.
    offsets = {p: offset for p, offset in archive.offsets().items() if p[0] in settings.source_topics}
    checkpoint = checkpoints.read()
    gaps = archive.gaps.summary()
    had_no_orders = checkpoint.control.metadata.format and checkpoint.control.time.clock == NEVER
    if not (archive.event_files.rows() or had_no_orders):
        advice = gaps or "Check CHURNWATCH_DATA_DIR."
        raise UserError(f"The archive in {settings.data_dir} and the topics are empty. {advice}")

    live = CustomerUpdater(store, settings)
    try:
        lost = not checkpoints.require_state(store).metadata.format
    except StateLost:
        lost = True
    if lost:
        store.control.begin_rebuild(checkpoint.control)
        store.customers.empty_damaged_shards()
        store.control.create()
        store.control.raise_sequence_floor(checkpoint.control.metadata.sequence_floor)
        if gaps or checkpoint.control.holds.restored_from or settings.archive_keep or archive.expiry_file.exists():
            # Alerts may have gone out that the archive does not have.
            store.control.raise_sequence_floor((wall_clock() - FLOOR_EPOCH) // SECOND)
        store.control.hold_while_short(bool(gaps))
    else:
        record_kept_sides(store, archive.folder)
    checkpoints.restore_models(store)
    store.figures.put(checkpoint.days | store.figures.days())
    store.costs.put(checkpoint.costs | store.costs.read())
    store.team.put(checkpoint.team, only_if_missing=True)
    archive.erase(tombstones_in(store))
    restore_tombstones(live, archive.tombstones().entries)

    saved = checkpoint.control.time
    end = max(complete_until(archive.sample(ROWS_PER_PASS), wall_clock(), live.feed_kinds()), saved.clock)
    statuses = StatusRecovery(live, settings.group, archive.alerts)
    settled = checkpoint.settled or end

    def restore(records: Records, context: Context) -> None:
        statuses.restore_loaded(records.customers)
        if lost:
            records.rewrite_indexes(np.flatnonzero(records.customers.exists))
            # Customers who were marked silently when monitoring began, or at an import, have no archived alert.
            # They are marked again as of those moments.
            for moment in sorted({saved.since, saved.imported} - {NEVER}):
                mark_silently(records.customers, context, moment)

    link(store, notes := archive.notes())
    for low, high in archive.customer_ranges(ROWS_PER_PASS):
        backfill(live, archive.events(low, high), settled, progress, restore)
    load_notes(live, notes)
    statuses.restore_all(end)
    store.past_alerts.restore(statuses.alerts(), statuses.sequences)
    if currency := archive.currency():
        store.currency.settle(currency)

    store.offsets.set_max(end - 1, offsets)
    if lost:
        monitoring = bool(store.control.read().model.live)
        since = (saved.since or settled) if monitoring else NEVER
        store.control.advance_time(
            StreamTime(clock=end, since=since, imported=saved.imported, exported=saved.exported, caught_up=monitoring)
        )
        store.control.end_rebuild()
    split_waiting_customers(live, archive)
    holds = store.control.read().holds
    if holds.gap_until and not gaps and archive.followed_topics_at(holds.gap_from):
        # The events that left Kafka before a worker read them were all in the archive, and Redis now has them.
        store.control.end_gap_hold(NEVER)
    store.control.note_recovery()
    checkpoints.update(store)
    record_summaries(store, archive, settings)
    return gaps

"""`import` and `details`: both go into the archive and Redis, and raise no alerts."""

from collections.abc import Callable

import numpy as np

from churn_core.errors import BadEvent, UserError
from churn_core.events.feed import complete_until
from churn_core.events.identity import MAX_IDS
from churn_core.events.ids import usual_spelling
from churn_core.events.log import EventLog, LogBuilder
from churn_core.events.message import Message
from churn_core.events.money import Currencies
from churn_core.events.refunds import NO_CUSTOMER, with_refunds_placed
from churn_core.progress import Progress
from churn_core.times import NEVER
from churn_io.clock import wall_clock
from churn_io.customers.erasure import tombstones_in
from churn_io.customers.opening import open_store
from churn_io.customers.people import forgotten_before, identities_of, known_ids, link
from churn_io.customers.transaction import PAGE, LiveModel
from churn_io.settings import Settings
from churn_io.store import Store
from trainer.history.archive import Archive
from trainer.history.backfill import backfill, load_notes, move_clock_after_import
from trainer.history.checkpoint import Checkpoints
from trainer.history.tables import with_format_1_ids


def import_history(
    log: EventLog, settings: Settings, progress: Progress, say: Callable[[str], None], currency: str | None = None
) -> None:
    """Load a history into the archive and Redis. `log` has the ids that its files gave, and amounts in `currency`."""
    store, archive = _open(settings)
    if not store.control.read().time.caught_up:
        store.control.adopt_settings(settings.threshold, settings.holdout_share)
    if currency and not settings.currency:
        try:
            Currencies(archive.settle_currency(currency, store.control.settle_currency)).require_rate(currency)
        except BadEvent as error:
            raise UserError(f"Nothing was imported: {error}.") from None
    log = with_format_1_ids(archive.tombstones().allowed(log), archive.event_files.tables())
    archive.add_notes(log)
    archive.add_events(log)
    if refused := link(store, log.notes):
        say(f"Left out {len(refused):,} aliases that would give one customer over {MAX_IDS} ids.")
    # The model is trained first, so that each customer can be checked in the same commit that loads them.
    if len(log) and not store.registry.has_own_model():
        from trainer.refresh import refresh

        say(refresh(store, archive, settings, progress).summary)
    live = LiveModel(store, settings)
    until = complete_until(log, wall_clock(), live.feed_kinds())
    backfill(live, _by_person(log, store), until, progress)
    load_notes(live, log.notes)
    if until != NEVER:
        move_clock_after_import(live, until)
    Checkpoints(settings.data_dir).update(store)


def import_details(messages: list[Message], settings: Settings) -> tuple[int, list[str]]:
    """Load customers' details. Gives how many were loaded, and the ids among them that have no events yet.

    If a row's id is unknown but its e-mail address is known, the row is loaded under that address.
    """
    (store, archive) = _open(settings)
    builder = LogBuilder(wall_clock())
    unknown = []
    for start in range(0, len(messages), PAGE):
        page = messages[start : start + PAGE]
        names = [(str(each.customer_id), each.details.get("email") or "") for each in page]
        known = known_ids(store, [name for pair in names for name in pair])
        forgotten = forgotten_before(store, [usual_spelling(name) for pair in names for name in pair])
        for message, (customer, email) in zip(page, names, strict=True):
            # A file that still lists someone who was erased must not bring their name back.
            if customer not in known and not forgotten.keys().isdisjoint(map(usual_spelling, (customer, email))):
                continue
            message.customer_id = email if customer not in known and email in known else customer
            unknown += [customer] * (message.customer_id not in known)
            builder.add(message)
    archive.add_notes(log := builder.build())
    load_notes(LiveModel(store, settings), log.notes)
    return len(log.customers), unknown


def _open(settings: Settings) -> tuple[Store, Archive]:
    store = open_store(settings)
    archive = Archive(settings)
    Checkpoints(settings.data_dir).require_state(store)
    store.control.create()
    archive.check(thorough=True)
    archive.erase(tombstones_in(store))
    return store, archive


def _by_person(log: EventLog, store: Store) -> EventLog:
    """The log with each person's events under one id, so that they are loaded and checked in one commit.

    Refunds whose order is not in the log come last, under no customer.
    """
    new_ids: dict[str, str] = {}
    for start in range(0, len(log.customers), PAGE):
        ids = log.customers[start : start + PAGE]
        new_ids |= identities_of(store, ids).renames(ids)
    placed, unplaced = with_refunds_placed(log.renamed(new_ids))
    if not len(unplaced):
        return placed
    return EventLog.join([placed, EventLog([NO_CUSTOMER], np.zeros(len(unplaced), np.int64), unplaced)])

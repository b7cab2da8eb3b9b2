"""`import` and `details`: both go into the archive first, and then into Redis."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import msgspec
import numpy as np
from xxhash import xxh3_64_intdigest

from churn_core.errors import BadEvent, UserError
from churn_core.events.feed import complete_until
from churn_core.events.identity import MAX_IDS
from churn_core.events.ids import usual_spelling
from churn_core.events.log import EventLog, LogBuilder
from churn_core.events.message import Message
from churn_core.events.money import Currencies
from churn_core.events.refunds import NO_CUSTOMER, with_refunds_placed
from churn_core.events.rows import IF_PAID, REFUND
from churn_core.progress import Progress
from churn_core.times import HOUR, NEVER, format_iso
from churn_io.clock import wall_clock
from churn_io.customers.erasure import tombstones_in
from churn_io.customers.people import forgotten_among, identities_of, known_ids, link
from churn_io.customers.transaction import CustomerUpdater, in_pages
from churn_io.disk import locked
from churn_io.opening import open_store
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.services import Problem
from trainer.history.archive import Archive
from trainer.history.backfill import backfill, load_notes, move_clock_after_import
from trainer.history.checkpoint import Checkpoints
from trainer.history.imports import Import, State
from trainer.history.migrations import with_format_1_ids
from trainer.history.recomputing import split_waiting_customers
from trainer.history.summaries import record_summaries
from trainer.imports.differences import MOST_CHANGED, DetailDifferences, alerts_to_come, compare_orders
from trainer.recording import record_figures


class NeedsConfirmation(UserError):
    def __init__(self, objections: list[str]) -> None:
        self.objections = objections
        advice = "If an earlier one was the mistake, `churnwatch imports undo` it first. To go on anyway, give --yes."
        super().__init__(" ".join(["Nothing was loaded.", *objections, advice]))


def import_history(
    log: EventLog,
    settings: Settings,
    progress: Progress,
    say: Callable[[str], None],
    currency: str | None = None,
    *,
    files: Sequence[str] = (),
    confirmed: bool = False,
    fit_later: bool = False,
    alerts: bool = True,
) -> Import:
    """Load a history into the archive and Redis. `log` has the ids that its files gave, and amounts in `currency`.

    A later export raises those who have become at risk since the clock, unless `alerts` is false. Repeating the latest
    import loads it again, or finishes it, and makes no second entry.

    A shop with no model of its own gets one first. Where a trainer and a worker run, `fit_later` saves that wait: the
    starting model stands in, and the trainer does the fit. The stand-in's card makes the swap raise nobody, whichever
    process comes to make it.
    """
    with opened(settings) as (store, archive):
        live = CustomerUpdater(store, settings)
        if not store.control.read().time.caught_up:
            store.control.adopt_settings(settings.threshold, settings.holdout_share)
        currency = None if settings.currency else currency
        try:
            Currencies(store.currency.known()).require_rate(currency or "")
        except BadEvent as error:
            raise UserError(f"Nothing was imported: {error}.") from None
        given = len(log)
        log = with_format_1_ids(archive.tombstones().allowed(log)[0], archive.event_files.tables())
        checksum = xxh3_64_intdigest(
            msgspec.msgpack.encode((files, log.customers, log.indices.tobytes(), log.rows.tobytes(), log.notes))
        )
        earlier = archive.imports.listed()
        if earlier and (entry := earlier[-1]).checksum == checksum and _is_whole(archive, entry, log):
            entry.alerts &= alerts
            finish_import(
                live, archive, entry, _as_version(log, entry.version), settings, progress, say, fit_later=fit_later
            )
            return entry
        differences = compare_orders(store, log)
        if differences.objections() and not confirmed:
            raise NeedsConfirmation(differences.objections())

        summary = f"Imported {len(log):,} events. {differences}"
        if len(log) < given:
            summary += f" Refused {given - len(log):,} events of forgotten customers."
        entry = Import(
            kind="events",
            files=list(files),
            at=format_iso(wall_clock()),
            summary=summary,
            currency=currency,
            checksum=checksum,
        )
        if alerts and (news := alerts_to_come(live, log)):
            entry.summary += f" {news}"
            entry.alerts = True
        entry.clock = store.control.read().time.clock
        entry.until = complete_until(log, wall_clock(), live.feed_kinds())
        entry.version = (
            max(entry.until, int(log.rows["version"].max(initial=0)), *(each.version for each in earlier)) + 1
        )
        if entry.carries_on:
            # This is the last moment at which the day's figures are what people saw.
            record_figures(store, live.context())
        _add_to_archive(store, archive, entry, log := _as_version(log, entry.version))
        finish_import(live, archive, entry, log, settings, progress, say, fit_later=fit_later)
        return entry


def _is_whole(archive: Archive, entry: Import, log: EventLog) -> bool:
    """Whether the archive has all of an import. If it has lost a file, importing again is what fills the gap."""
    return entry.id not in archive.imports.withdrawn() and len(archive.brought_by(entry.id)) >= len(log)


def _add_to_archive(store: Store, archive: Archive, entry: Import, log: EventLog) -> None:
    for earlier in archive.imports.listed():
        # An earlier try was stopped before all of it was archived, so this one takes its place.
        if earlier.state == "being archived" and earlier.files == entry.files:
            archive.remove_import(earlier.id)
            entry.id = earlier.id
    set_state(store, archive, entry, "being archived")
    archive.add(log, number=entry.id)


def set_state(store: Store, archive: Archive, entry: Import, state: State) -> None:
    entry.state = state
    archive.imports.save(entry)
    report_unfinished(store, archive)


def report_unfinished(store: Store, archive: Archive) -> None:
    problems = [
        Problem(f"import {each.id}", f"Import {each.id} ({', '.join(each.files)}) is unfinished.", each.outcome, HOUR)
        for each in archive.imports.listed()
        if each.state != "counts"
    ]
    store.services.report("imports", problems)


def finish_import(
    live: CustomerUpdater,
    archive: Archive,
    entry: Import,
    log: EventLog,
    settings: Settings,
    progress: Progress,
    say: Callable[[str], None],
    *,
    fit_later: bool,
) -> None:
    """Bring an import that is all in the archive into Redis. Every step can be repeated."""
    store = live.store
    set_state(store, archive, entry, "being loaded")
    if entry.currency:
        archive.keep_currency(store.currency.settle(entry.currency))
    if refused := link(store, log.notes):
        say(f"Left out {len(refused):,} aliases that would give one customer over {MAX_IDS} ids.")
    # The model comes first, so that each customer can be checked in the same commit that loads them.
    if len(log) and not store.registry.has_own_model():
        from trainer.refresh import refresh

        say(refresh(store, archive, settings, progress, wait=True, fit_later=fit_later).summary)
    until = complete_until(log, wall_clock(), live.feed_kinds())
    backfill(live, _by_person(log, store), until, progress, alerts=entry.alerts)
    load_notes(live, log.notes)
    if until != NEVER:
        move_clock_after_import(live, until, alerts=entry.alerts)
        record_figures(store, live.context(), history_changed=not entry.carries_on)
    if (card := store.registry.live_card()) and card.stand_in:
        # This makes a refresh due at once.
        store.control.note_refresh(card.serving, NEVER)
    set_state(store, archive, entry, "counts")


def _as_version(log: EventLog, version: int) -> EventLog:
    """An export shows each order as it stood when the export was made, which was after its newest order.

    So all its orders and refunds get one version, but for those of which the export has a later version too.
    """
    rows = log.rows.copy()
    outdated = np.zeros(len(rows), np.bool_)
    if rows["version"].any():
        ids, places = np.unique(rows["id"], return_inverse=True)
        latest = np.zeros(len(ids), np.int64)
        np.maximum.at(latest, places, rows["version"])
        outdated = (rows["version"] < latest[places]) & (rows["time"] < latest[places])
    # A retraction keeps the version that it retracts.
    outdated |= (rows["scope"] == IF_PAID) & (rows["version"] > 0)
    rows["version"][(rows["kind"] <= REFUND) & ~outdated] = version
    return replace(log, rows=rows)


def import_details(
    messages: list[Message], settings: Settings, *, files: Sequence[str] = (), confirmed: bool = False
) -> Import:
    """Load customers' details. If a row's id is unknown but its e-mail address is known, it is loaded under that."""
    with opened(settings) as (store, archive):
        builder = LogBuilder(wall_clock())
        unknown = []
        refused = 0
        for page in in_pages(messages):
            names = [(str(each.customer_id), each.details.get("email") or "") for each in page]
            known = known_ids(store, [name for pair in names for name in pair])
            forgotten = forgotten_among(store, [usual_spelling(name) for pair in names for name in pair])
            for message, (customer, email) in zip(page, names, strict=True):
                # A file that still lists someone who was erased must not bring their name back.
                if customer not in known and not forgotten.keys().isdisjoint(map(usual_spelling, (customer, email))):
                    refused += 1
                    continue
                message.customer_id = email if customer not in known and email in known else customer
                if message.customer_id not in known:
                    unknown.append(customer)
                builder.add(message)
        log = builder.build()
        identities = identities_of(store, log.customers)
        in_use = [note.under(identities.id_in_use(note.customer)) for note in log.notes]
        differences = DetailDifferences(store, in_use)
        objections = differences.objections()
        if (repeats := len(messages) - refused - len(log.customers)) > MOST_CHANGED * len(messages):
            objections.append(f"{repeats:,} of its rows repeat a customer, so it looks like a file of orders.")
        if unknown and len(unknown) == len(messages) and store.customers.census(NEVER).customers:
            objections.append(f"None of its ids, such as {unknown[0]!r}, is a stored customer's. Check that column.")
        if objections and not confirmed:
            raise NeedsConfirmation(objections)

        sentences = [f"Loaded details for {len(log.customers):,} customers. {differences}"]
        sentences += [f"{len(unknown):,} of them have no events yet, such as {unknown[0]!r}."] if unknown else []
        sentences += [f"Refused {refused:,} rows of forgotten customers."] if refused else []
        entry = Import(kind="details", files=list(files), at=format_iso(wall_clock()), summary=" ".join(sentences))
        _add_to_archive(store, archive, entry, log)
        set_state(store, archive, entry, "being loaded")
        load_notes(CustomerUpdater(store, settings), log.notes)
        set_state(store, archive, entry, "counts")
        return entry


@contextmanager
def opened(settings: Settings) -> Iterator[tuple[Store, Archive]]:
    """The store and the archive, checked and locked for a change to the history. A checkpoint follows the change."""
    store = open_store(settings)
    archive = Archive(settings)
    checkpoints = Checkpoints(settings.data_dir)
    checkpoints.require_state(store)
    store.control.create()
    archive.check(thorough=True)
    archive.erase(tombstones_in(store))
    with locked(archive.imports.lock):
        yield store, archive
    split_waiting_customers(CustomerUpdater(store, settings), archive)
    checkpoints.update(store)
    record_summaries(store, archive, settings)


def _by_person(log: EventLog, store: Store) -> EventLog:
    """The log with each person's events under one id, so that they are loaded and checked in one commit.

    Refunds whose order is not in the log come last, under no customer.
    """
    new_ids: dict[str, str] = {}
    for ids in in_pages(log.customers):
        new_ids |= identities_of(store, ids).renames(ids)
    placed, unplaced = with_refunds_placed(log.renamed(new_ids))
    if not len(unplaced):
        return placed
    return EventLog.join([placed, EventLog([NO_CUSTOMER], np.zeros(len(unplaced), np.int64), unplaced)])

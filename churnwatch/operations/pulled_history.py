"""Importing the history that `pull` has fetched, and the deletions that it finds later."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

import numpy as np
from msgspec.structs import replace

from churn_core.errors import UserError
from churn_core.events.log import EventLog, LogBuilder
from churn_core.events.message import as_bad_event
from churn_core.events.money import Currencies
from churn_core.events.rows import ORDER
from churn_core.progress import unwatched
from churn_io.clock import wall_clock
from churn_io.customers.people import identities_of
from churn_io.customers.transaction import CustomerUpdater
from churn_io.opening import open_store
from churn_io.settings import Settings, save_settings
from churn_io.sources.files.summary import Summary
from churn_io.sources.json_messages import JsonReader, with_id_prefix
from churn_io.store import Store
from stream_app.pull.apis import ShopApi
from stream_app.pull.cursor import Answer, Cursor, PullFolder, Questions
from stream_app.pull.shops import api_of
from trainer.history.archive import Archive
from trainer.history.rebuilding import ROWS_PER_PASS
from trainer.history.shops import Succession, deleted_orders, id_prefix, stored_events
from trainer.imports.differences import compare_orders
from trainer.imports.importing import import_history
from trainer.imports.undoing import catch_up_archive, recount_orders

_MENDED_BY_A_SETTING = ("unknown_status", "other_currency")


class History(NamedTuple):
    log: EventLog
    currency: str | None
    remarks: list[str]


def import_fetched(settings: Settings, answer: Answer = "") -> str:
    """Gives what the import did. If the owner has to settle something first, it notes the questions and raises."""
    api = api_of(settings)
    assert isinstance(api, ShopApi)
    folder = PullFolder(settings.data_dir)
    cursor = folder.read(api.identity)
    answer = answer or folder.questions().answer
    store = open_store(settings)
    if (asked := folder.questions()).deleted:
        if asked.are_open and not answer:
            return " ".join([*asked.doubts, "They still count."])
        said = "The deleted orders go on counting."
        if answer != "keep":
            placed_at = {f"{cursor.id_prefix}{order}": time for order, time in asked.deleted.items()}
            said = take_out(partial(_deleted_in, placed_at=placed_at), api.name, store, settings)
        folder.save_questions(Questions())
        return said
    stored = stored_events(Archive(settings))
    history = _read(folder, settings, store.currency.known())
    if api.reader.counts_ids_from_one and (prefix := id_prefix(stored, history.log)):
        cursor.id_prefix = prefix
        history = _read(folder, settings, store.currency.known(), prefix)
    records = int(np.count_nonzero(history.log.rows["kind"] == ORDER)) + sum(cursor.left_out.values())
    summary = import_from_shop(
        history,
        Summary.of(history.log, history.currency, records, cursor.left_out),
        stored,
        cursor,
        api.name,
        answer,
        settings,
    )
    folder.save(cursor)
    if api.reader.counts_ids_from_one and cursor.id_prefix != settings.shop_id_prefix:
        # `receive` needs it for the same shop's webhooks.
        save_settings(settings.data_dir, {"shop_id_prefix": cursor.id_prefix or None})
    if cursor.id_prefix:
        history.remarks.append(
            f"An earlier shop had the same numbers, so this one's ids begin with {cursor.id_prefix}."
        )
    return " ".join([summary, *history.remarks])


def import_from_shop(
    history: History, summary: Summary, stored: EventLog, cursor: Cursor, shop: str, answer: Answer, settings: Settings
) -> str:
    """Import a shop's whole history, unless the owner has doubts to settle first. The cursor gets its number."""
    store = open_store(settings)
    log = history.log
    succession = Succession(stored, log)
    if not (answer or cursor.is_repeat):
        doubts = summary.doubts(whole_history=not len(stored))
        objections = compare_orders(store, log).objections()
        if succession.copies:
            objections = [f"It has copies of {succession.copies:,} of the stored orders, under other ids."]
        if doubts or objections:
            advice = "To import it anyway, run `churnwatch pull --once --yes`, or `--replace` after a move."
            _ask(
                PullFolder(settings.data_dir),
                Questions(doubts=doubts + objections, may_replace=bool(len(stored))),
                [*doubts, *objections, advice],
            )
    if cursor.is_repeat:
        _review_shared_addresses(store, log)
    entry = import_history(
        EventLog.join([log, succession.moved(), succession.replaced() if answer == "replace" else EventLog.empty()]),
        settings,
        unwatched,
        history.remarks.append,
        history.currency,
        files=[f"pull from {shop}"],
        confirmed=True,
        fit_later="trainer" in store.services.supervised(),
        alerts=not (cursor.is_repeat or answer == "replace"),
    )
    if cursor.is_repeat or answer == "replace":
        recount_orders(CustomerUpdater(store, settings), Archive(settings))
    cursor.import_number = entry.id
    return entry.summary


def take_out(retract: Callable[[Archive], EventLog], shop: str, store: Store, settings: Settings) -> str:
    """The retractions are an import of their own, so the owner can see it and undo it."""
    catch_up_archive(store, archive := Archive(settings), settings)
    if len(retractions := retract(archive)):
        files = [f"orders deleted at {shop}"]
        fit_later = "trainer" in store.services.supervised()
        import_history(retractions, settings, unwatched, lambda remark: None, files=files, fit_later=fit_later)
    return f"Orders that {shop} has deleted, and that no longer count: {len(retractions):,}."


def _deleted_in(archive: Archive, placed_at: dict[str, int]) -> EventLog:
    parts = (archive.events(low, high) for low, high in archive.customer_ranges(ROWS_PER_PASS))
    return EventLog.join(deleted_orders(part, placed_at) for part in parts)


def _read(folder: PullFolder, settings: Settings, stored_currency: str, prefix: str = "") -> History:
    """A record that no setting could mend is left out, so that it cannot stop the rest."""
    own = settings.currency or stored_currency
    currencies = Currencies(own or None, settings.rates)
    builder = LogBuilder(wall_clock(), settings.timezone, currencies)
    reader = JsonReader(settings)
    unreadable = []
    open_questions = set()
    statuses = set()
    codes = Counter[str]()
    with folder.history.open("rb") as lines:
        for line in lines:
            try:
                messages = with_id_prefix(reader.read_mapped(line), prefix)
                if messages[0].currency:
                    codes[str(messages[0].currency).strip().upper()] += 1
                builder.add_all(messages)
            except Exception as error:
                bad = as_bad_event(error)
                if bad.reason == "unknown_status":
                    statuses.add(str(messages[0].status))
                if bad.reason in _MENDED_BY_A_SETTING:
                    open_questions.add(f"It cannot be read: {bad}.")
                else:
                    unreadable.append(str(bad))
    if open_questions:
        own = own or max(codes, key=codes.__getitem__, default="")
        others = sorted(codes.keys() - {own, *settings.rates})
        _ask(folder, Questions(sorted(statuses), own, others), sorted(open_questions))
    remarks = (
        [f"Left out {len(unreadable):,} unreadable records, such as one where {unreadable[0]}."] if unreadable else []
    )
    return History(builder.build(), currencies.own, remarks)


def _ask(folder: PullFolder, questions: Questions, sentences: list[str]) -> NoReturn:
    # The owner may have answered these same questions while this import ran.
    if replace(folder.questions(), answer="") != questions:
        folder.save_questions(questions)
    raise UserError(" ".join(sentences))


def _review_shared_addresses(store: Store, log: EventLog) -> None:
    """An earlier release took an address that many of Stripe's ids had for a shared one. The archive decides anew."""
    addresses = {note.name for note in log.notes if note.kind == "email"}
    links = (link for group in identities_of(store, addresses).groups.values() for link in group.links)
    store.to_split.add({link.customer: [link.customer] for link in links if link.kind == "shared"})

"""One round of `pull` on a database.

The query's result is read as a file is. The first one is imported. After that, a *ledger* of hashes tells which events
are new or changed, and those go to the topics; and which are gone, and those are taken back by an import.

With `:since`, most rounds read only the recent rows. A part of a table may be read otherwise than the whole, so such a
round only ever adds. If it finds a row changed or missing, or meets a question, all the rows are read.
"""

import asyncio
import struct
from bisect import bisect_left
from contextlib import suppress
from functools import partial

import msgspec
import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from churn_core.arrays import Mask, Structs
from churn_core.errors import OpenQuestions, UserError
from churn_core.events.feed import ORDERS, complete_until
from churn_core.events.ids import usual_spelling
from churn_core.events.log import row_id_of
from churn_core.events.normaliser import Event
from churn_core.events.rows import CANCEL, IF_PAID, ON_ORDERS_TOPIC, ORDER, REFUND, SIGNUP, row_id
from churn_core.progress import unwatched
from churn_core.times import DAY, NEVER
from churn_io.clock import wall_clock
from churn_io.customers.people import forgotten_among
from churn_io.disk import write_whole
from churn_io.opening import open_store
from churn_io.settings import Settings, has_own_servers
from churn_io.sources.files.reading import NothingNew, Reading, read_unmerged
from churn_io.sources.json_messages import encode_mapped, with_shop_mark
from churnwatch.operations.pulled_history import History, import_from_shop, take_out
from churnwatch.operations.send import Outgoing, send_all
from stream_app.pull.apis.database import Database, uses_since
from stream_app.pull.cursor import RECENT, Answer, PullFolder, Questions
from stream_app.pull.fetching import MOST_DELETED_UNASKED
from trainer.history.archive import Archive
from trainer.history.archiver import archive_now
from trainer.history.shops import customer_code, stored_events, withdrawn_rows
from trainer.imports.differences import MOST_CHANGED

LEDGER = np.dtype([("key", "<u8"), ("digest", "<u8"), ("time", "<i8"), ("kind", "i1")])
"""An event keeps its key when it is corrected, and its digest changes."""
MOST_LATEST_UNASKED = 2
"""A table that is being loaded again lacks its latest orders, so the owner is asked before more of those go."""

_pack = struct.Struct("<QQqb").pack
_encode = msgspec.msgpack.Encoder().encode


class _Result:
    """What one reading of the query holds, set against the ledger."""

    def __init__(self, ledger: Structs, since: int = NEVER) -> None:
        self.since = since
        self._known = np.sort(ledger["digest"]).data
        self._entries = bytearray()
        self.news: list[Event] = []
        self._cancelled: list[int] = []
        """The keys of the orders that the rows call cancelled."""
        self.complete_until = NEVER

    def add(self, event: Event) -> None:
        code = customer_code(event.customer_id)
        if event.type == "details":
            if event.time < self.since:
                # An old row has been touched. The customer's later rows may say otherwise, and are not in this result.
                return
            # A detail is dated by its customer's latest row, so only its value says whether it has changed.
            key = xxh3_64_intdigest(_encode([note.name for note in event.notes]), code)
            digest = xxh3_64_intdigest(_encode([note.value for note in event.notes]), key)
        else:
            # Nor does a row's time of change, which moves with columns that we do not read.
            digest = xxh3_64_intdigest(_encode(replace(event, version=0) if event.version else event))
            key = row_id_of(event) ^ code if event.kind in (ORDER, REFUND, SIGNUP, CANCEL) else digest
        self._entries += _pack(key, digest, event.time, event.kind)
        if event.scope == IF_PAID:
            self._cancelled.append(row_id(event.order_id) ^ code)
        place = bisect_left(self._known, digest)
        if self._known and (place == len(self._known) or self._known[place] != digest):
            self.news.append(event)

    @property
    def entries(self) -> Structs:
        return np.frombuffer(self._entries, LEDGER)

    def lacks(self, ledger: Structs) -> Mask:
        return ~np.isin(ledger["key"], self.entries["key"])

    def corrects(self, ledger: Structs) -> Mask:
        """Marks the orders and refunds of which it has another version."""
        entries = self.entries
        unknown = entries["key"][~np.isin(entries["digest"], ledger["digest"])]
        return np.isin(ledger["key"], unknown) & np.isin(ledger["kind"], (ORDER, REFUND))

    def only_adds_to(self, ledger: Structs) -> bool:
        # The query may compare `since` with a date, or with a time in another zone.
        should_have = np.isin(ledger["kind"], (ORDER, REFUND)) & (ledger["time"] > self.since + DAY)
        return not (self.corrects(ledger) | self.cancels(ledger) | (should_have & self.lacks(ledger))).any()

    def cancels(self, ledger: Structs) -> Mask:
        return np.isin(ledger["key"], np.array(self._cancelled, np.uint64))


class _Round:
    def __init__(self, settings: Settings) -> None:
        if not settings.database_query:
            raise UserError("DATABASE_QUERY is missing. Give a query for the orders, such as SELECT * FROM orders.")
        self._settings = settings
        self._query = settings.database_query
        self._database = Database(settings)
        self._store = open_store(settings)
        self._folder = PullFolder(settings.data_dir)
        self._cursor = self._folder.read(self._database.identity)
        self._answers = xxh3_64_intdigest(_encode(settings.files))
        self._started = wall_clock()

    def run(self, answer: Answer) -> str:
        cursor = self._cursor
        has_ledger = cursor.import_number and self._folder.ledger.exists()
        ledger = np.fromfile(self._folder.ledger, LEDGER) if has_ledger else np.zeros(0, LEDGER)
        said = (self._follow if has_ledger and cursor.stage == "following" else self._import)(ledger, answer)
        cursor.stage = "following"
        cursor.answers = self._answers
        cursor.until = self._started
        # The table may be loaded only nightly, so a round vouches for nothing after its latest order.
        cursor.clock_behind = self._started - min(max(cursor.latest_order, 1), self._started)
        self._folder.save(cursor)
        return said

    def _import(self, ledger: Structs, answer: Answer) -> str:
        answer = answer or self._folder.questions().answer
        # The questions that this may leave are kept only while the cursor says that an import waits.
        self._cursor.stage = "import"
        self._folder.save(self._cursor)
        result = _Result(np.zeros(0, LEDGER))
        log, currency, summary = self._read(result)
        history = History(log, currency, [])
        stored = stored_events(Archive(self._settings))
        said = import_from_shop(history, summary, stored, self._cursor, self._database.name, answer, self._settings)
        self._cursor.audited_at = self._started
        self._save(result, ledger[result.lacks(ledger)])
        return " ".join([said, *history.remarks])

    def _follow(self, ledger: Structs, answer: Answer) -> str:
        cursor = self._cursor
        if uses_since(self._query) and cursor.audited_at != NEVER and cursor.answers == self._answers:
            recent = _Result(ledger, min(cursor.until, cursor.latest_order or cursor.until) - RECENT)
            with suppress(UserError):
                with suppress(NothingNew):
                    self._read(recent)
                if recent.only_adds_to(ledger):
                    self._send(recent.news)
                    self._save(recent, ledger[recent.lacks(ledger)])
                    return ""
        self._read(result := _Result(ledger))
        if result.corrects(ledger).sum() > MOST_CHANGED * np.count_nonzero(ledger["kind"] >= ORDER):
            # The amounts may now be in cents, or the times in another zone, and an import asks about that.
            return self._import(ledger, answer)
        if (gone := _gone(ledger, result)).any():
            # A table that was being written to may have them again by now.
            self._read(result := _Result(ledger))
            gone &= _gone(ledger, result)
        answer = self._settled(ledger, gone, result, answer)
        self._send(result.news)
        said = ""
        if gone.any() and answer != "keep":
            retract = partial(withdrawn_rows, keys=ledger["key"][gone], version=self._started)
            if result.news:
                # What is taken back depends on what has just been sent, whether or not a worker has read that yet.
                archive_now(Archive(self._settings), self._settings)
            said = take_out(retract, self._database.name, self._store, self._settings)
        kept = ledger[result.lacks(ledger) & ~gone]
        count = np.count_nonzero(kept["kind"] == SIGNUP)
        cursor.limitation = f"Sign-ups that it no longer has, and that still count: {count:,}." if count else ""
        cursor.audited_at = self._started
        self._save(result, kept)
        self._folder.save_questions(Questions())
        return said

    def _settled(self, ledger: Structs, gone: Mask, result: _Result, answer: Answer) -> Answer:
        """Raises if so many orders are gone that the owner must be asked, and has not answered."""
        missing = ledger[gone & np.isin(ledger["kind"], (ORDER, CANCEL)) & ~result.cancels(ledger)]
        rows = int(np.count_nonzero(ledger["kind"] >= ORDER))
        latest = result.entries["time"][result.entries["kind"] >= ORDER].max(initial=NEVER)
        is_cut_short = np.count_nonzero(missing["time"] >= latest) > MOST_LATEST_UNASKED
        if answer or not (is_cut_short or len(missing) > MOST_DELETED_UNASKED * rows):
            return answer
        deleted = dict(zip(missing["key"].tolist(), missing["time"].tolist(), strict=True))
        # An answer holds only for the orders that the owner was asked about.
        if (asked := self._folder.questions()).deleted == deleted and asked.answer:
            return asked.answer
        doubt = f"Of the {rows:,} events that {self._database.name} gave before, {len(missing):,} are missing."
        if asked.deleted != deleted:
            self._folder.save_questions(Questions(deleted=deleted, doubts=[doubt]))
        raise UserError(
            f"{doubt} Nothing more is taken from it until they are back, or you have said whether they were deleted. "
            "If they were, answer in the console, or run `churnwatch pull --once --yes`."
        )

    def _read(self, result: _Result) -> Reading:
        file = self._folder.rows
        currency = self._settings.currency or self._store.currency.known() or None
        try:
            self._database.save_rows(self._query, file, result.since)
            reading = read_unmerged([file], self._settings.model_copy(update={"currency": currency}), visit=result.add)
        except OpenQuestions as asked:
            if not has_own_servers(self._settings):
                raise UserError(str(asked).replace(str(file), "The query's result")) from None
            advice = "Answer under Settings, Your data, by previewing the query again."
            raise UserError(f"The query's result leaves a question open: {asked.questions[0].text} {advice}") from None
        except UserError as error:
            raise type(error)(str(error).replace(str(file), "The query's result")) from None
        finally:
            file.unlink(missing_ok=True)
        result.complete_until = complete_until(reading.log, self._started, ORDERS)
        return reading

    def _send(self, events: list[Event]) -> None:
        """Each event gets this round's time as its version, so that it outranks what the database said before."""
        described = {usual_spelling(event.customer_id) for event in events if event.type == "details"}
        forgotten = forgotten_among(self._store, list(described))
        outgoing = []
        for event in sorted(events, key=lambda event: event.time):
            message = replace(event, version=max(self._started, event.time + 1)).as_message()
            if event.kind in (ORDER, REFUND):
                message.amount = event.amount
            elif event.type == "details" and usual_spelling(event.customer_id) not in forgotten:
                message.timestamp = max(self._started, event.time)
            value = with_shop_mark(encode_mapped(message), self._cursor.import_number)
            outgoing.append(Outgoing(event.time, event.kind in ON_ORDERS_TOPIC, event.customer_id.encode(), value))
        if outgoing:
            asyncio.run(send_all(outgoing, self._settings, unwatched))

    def _save(self, result: _Result, kept: Structs) -> None:
        write_whole(self._folder.ledger, result.entries.tobytes() + kept.tobytes())
        self._cursor.latest_order = max(self._cursor.latest_order, result.complete_until)


def _gone(ledger: Structs, result: _Result) -> Mask:
    """Marks the orders, refunds and cancellations that a whole result lacks.

    Those from before its first event are only out of its reach, as when a query covers the last two years.
    """
    first = result.entries["time"][result.entries["kind"] >= ORDER].min(initial=np.iinfo(np.int64).max)
    gone: Mask = result.lacks(ledger) & np.isin(ledger["kind"], ON_ORDERS_TOPIC) & (ledger["time"] >= first)
    return gone


def pull_round(settings: Settings, answer: Answer = "") -> str:
    """Gives a sentence if anything was imported or taken out."""
    return _Round(settings).run(answer)

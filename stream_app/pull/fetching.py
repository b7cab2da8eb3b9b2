"""Fetching in rounds: the history goes to a file and is imported, and later changes go to the topics.

Now and then a round is an audit. It asks for all the recent days again, and sends on what the shop did not give before.
It also asks by id for each recent order that is no longer listed, since the shop may have deleted it.
"""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable

import numpy as np

from churn_core.errors import UserError
from churn_core.times import DAY, HOUR, MINUTE, NEVER, format_date
from churn_io.clock import wall_clock
from churn_io.settings import Settings
from churn_io.sources.vendors import Document
from stream_app.pull.apis import Shop, ShopApi
from stream_app.pull.cursor import LISTED_ORDER, READING, RECENT, Cursor, PullFolder, Questions, Round
from stream_app.pull.shops import save_progress, strange_answers_explained
from stream_app.receive.records import Record, RecordMaker

logger = logging.getLogger(__name__)

OVERLAP = 10 * MINUTE
HOURLY_OVERLAP = DAY
"""Each round reaches back before the last one's start, since a change may be listed late. The first round of each
hour reaches further, for a search index that lags or a shop that takes the time for its own zone's."""
MOST_DELETED_UNASKED = 0.01
"""The owner is asked before a greater share of the recent orders is taken out."""

ImportHistory = Callable[[], Awaitable[str]]
"""Imports the file of the history, or later the deletions that have been found, and says what that did. For a database
it does a whole round."""
Write = Callable[[list[Record]], Awaitable[None]]
"""Returns once Kafka has the records."""


class DatabaseFetcher:
    """A round reads the rows as a file is read, in a process of its own, so this one stays small."""

    def __init__(self, settings: Settings, database: Shop, run_round: ImportHistory) -> None:
        self._data_dir = settings.data_dir
        self._folder = PullFolder(settings.data_dir)
        self._database = database
        self._run_round = run_round
        self._has_audited = False

    async def catch_up(self, audit_every: int = DAY) -> Cursor:
        with self._folder.held():
            cursor = self._folder.read(self._database.identity)
            if cursor.stage == "following":
                cursor.plan_audit(wall_clock(), audit_every if self._has_audited else 0)
                self._folder.save(cursor)
            elif not self._folder.questions().are_open:
                save_progress(self._data_dir, "importing", f"Loading the history from {self._database.name}.")
            if said := await self._run_round():
                logger.info("%s", said)
            self._has_audited = True
            cursor = self._folder.read(cursor.shop)
            self._database.limitation = cursor.limitation
            return cursor


class Fetcher:
    def __init__(self, settings: Settings, api: ShopApi, write: Write, import_history: ImportHistory) -> None:
        self._data_dir = settings.data_dir
        self._folder = PullFolder(settings.data_dir)
        self._settings = settings
        self._api = api
        self._write = write
        self._import_history = import_history
        self._has_audited = False

    async def catch_up(self, audit_every: int = DAY) -> Cursor:
        """Go on from wherever the last pull stopped. Nothing is then missing before `until`, a time in this call."""
        asked_at = wall_clock()
        with self._folder.held():
            cursor = self._folder.read(self._api.identity)
            # Our clock may have been set back since the last round.
            cursor.until = min(cursor.until, asked_at - 1)
            if cursor.round:
                cursor.round.started = min(cursor.round.started, asked_at - 1)
            cursor.plan_audit(asked_at, audit_every if self._has_audited else 0)
            with strange_answers_explained(self._api):
                await self._api.connect(cursor.until)
            if cursor.limitation and not self._api.limitation:
                logger.info("The key may now read the whole history, so that is fetched again")
                cursor = Cursor(cursor.shop, reading=READING, is_repeat=cursor.stage == "following")
            if cursor.stage == "history":
                if not cursor.round:
                    self._folder.save_listed(np.zeros(0, LISTED_ORDER))
                cursor.limitation = self._api.limitation
                save_progress(self._data_dir, "fetching", f"Fetching the history from {self._api.name}.")
                await self._finish_round(cursor)
                cursor.stage = "changes during the history"
                self._folder.save(cursor)
            # An import outranks the earlier versions of its orders, so it must hold what changed while it was fetched.
            if cursor.stage == "changes during the history":
                await self._finish_round(cursor)
                cursor.stage = "import"
                self._folder.save(cursor)
            if cursor.stage == "import":
                cursor = await self._import(cursor)
            if (asked := self._folder.questions()).deleted and not asked.are_open:
                await self._import_deletions(cursor)
            while cursor.until < asked_at or cursor.round:
                asked_at = min(asked_at, wall_clock())
                await self._finish_round(cursor)
                self._folder.save(cursor)
            self._has_audited = True
            return cursor

    async def _import(self, cursor: Cursor) -> Cursor:
        self._folder.save(cursor)
        if cursor.history_bytes or cursor.left_out:
            save_progress(self._data_dir, "importing", "Loading the history, and training a model on it.")
            try:
                logger.info("%s", await self._import_history())
            except UserError as error:
                raise UserError(f"The shop's history is not imported yet. {error}") from None
            # The import has noted its number there, and how the shop's ids begin.
            cursor = self._folder.read(cursor.shop)
        cursor.stage = "following"
        cursor.history_bytes = 0
        self._folder.save(cursor)
        return cursor

    async def _finish_round(self, cursor: Cursor) -> None:
        """The cursor is saved after each page, but only once the page is safe in the history's file or in Kafka."""
        current = cursor.round = cursor.round or self._new_round(cursor)
        maker = RecordMaker(self._settings.model_copy(update={"shop_id_prefix": cursor.id_prefix}))
        daily = self._api.daily_collections if cursor.until // DAY < current.started // DAY else []
        for collection in [*self._api.collections(current.since), *daily]:
            while collection not in current.places or current.places[collection] is not None:
                with strange_answers_explained(self._api):
                    page = await self._api.page(collection, current.since, current.places.get(collection))
                await self._keep(cursor, maker, page.documents)
                current.places[collection] = page.next_place
                current.rows[collection] = current.rows.get(collection, 0) + page.rows
                current.clock_behind = max(current.clock_behind, self._api.clock_behind)
                if page.next_place is not None or cursor.stage != "following":
                    self._folder.save(cursor)
                    self._show(current)
        cursor.round = None
        is_audit = current.since <= current.started - RECENT
        if is_audit and cursor.stage == "following":
            await self._find_deleted(cursor, current.started)
        if current.since + MINUTE < cursor.latest_order and not any(map(current.rows.get, self._api.order_collections)):
            # The latest order should have been listed. It may have been deleted, so it takes an audit to tell.
            cursor.audited_at = NEVER
            self._folder.save(cursor)
            if is_audit:
                raise UserError(
                    f"{self._api.name} lists no recent orders, though it gave one of "
                    f"{format_date(cursor.latest_order)}. Check the shop's API. Those days will be fetched again."
                )
            return
        cursor.until = min(current.started, wall_clock())
        cursor.clock_behind = current.clock_behind
        if is_audit:
            cursor.audited_at = current.started
            self._folder.forget_given_before(current.started - RECENT - DAY)

    async def _find_deleted(self, cursor: Cursor, started: int) -> None:
        listed = self._folder.listed()
        self._folder.save_listed(recent := listed[listed["placed_at"] > started - RECENT])
        absent = recent[recent["listed_at"] < started].tolist()
        with strange_answers_explained(self._api):
            deleted = {order: placed_at for order, placed_at, _ in absent if await self._api.is_deleted(order)}
        is_many = len(deleted) > MOST_DELETED_UNASKED * len(recent)
        # An answer holds only for the orders that the owner was asked about.
        if self._folder.questions().deleted != deleted or not is_many:
            doubt = f"{self._api.name} has deleted {len(deleted):,} of its {len(recent):,} recent orders."
            self._folder.save_questions(Questions(deleted=deleted, doubts=[doubt] if is_many else []))
        if deleted:
            await self._import_deletions(cursor)

    async def _import_deletions(self, cursor: Cursor) -> None:
        """The import leaves the questions as they are if it has no answer, either from them or from `--yes`."""
        deleted = self._folder.questions().deleted
        logger.info("%s", await self._import_history())
        if not self._folder.questions().deleted:
            listed = self._folder.listed()
            self._folder.save_listed(left := listed[~np.isin(listed["id"], list(deleted))])
            if cursor.latest_order in deleted.values():
                cursor.latest_order = int(left["placed_at"].max(initial=NEVER))

    def _new_round(self, cursor: Cursor) -> Round:
        now = wall_clock()
        until = cursor.until
        if until == NEVER:
            return Round(now, NEVER)
        overlap = HOURLY_OVERLAP if until // HOUR < now // HOUR else OVERLAP
        since = until - overlap - cursor.clock_behind
        return Round(now, min(since, now - RECENT) if cursor.audited_at == NEVER else since)

    async def _keep(self, cursor: Cursor, maker: RecordMaker, documents: list[Document]) -> None:
        now = wall_clock()
        made = [(each, record) for each in documents for record in maker.of_vendor(self._api.reader, each, now)]
        records = [record for _, record in made]
        if self._api.deletes_orders:
            self._folder.note_listed(
                [(int(each["id"]), record.order_time, now) for each, record in made if record.order_time > now - RECENT]
            )
        cursor.latest_order = max(
            [cursor.latest_order, *(each.order_time for each in records if each.order_time <= now)]
        )
        if cursor.stage == "following":
            records = self._folder.not_given_before(list(dict.fromkeys(records)))
            await self._write([record.of_a_shop(cursor.import_number) for record in records])
        else:
            self._folder.add_to_history(cursor, [record.value for record in records])
        if cursor.stage == "history":
            cursor.left_out = maker.left_out + Counter(cursor.left_out)
            maker.left_out.clear()
        self._folder.note_given(records, now)

    def _show(self, current: Round) -> None:
        counts = [f"{count:,} {name.replace('_', ' ')}" for name, count in current.rows.items() if count]
        if counts:
            what = "Fetched" if current.since == NEVER else "Catching up with changes. Fetched"
            save_progress(self._data_dir, "fetching", f"{what} {', '.join(counts)} so far.")

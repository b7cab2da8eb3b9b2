"""The trainer: archives the topics all the time, and refreshes the model on a schedule."""

import asyncio
import contextlib
import logging
import multiprocessing
import threading
import time
from collections.abc import Awaitable, Callable
from functools import partial
from multiprocessing.connection import Connection

from churn_core.errors import UserError
from churn_core.progress import unwatched
from churn_core.times import DAY, HOUR, MINUTE, SECOND
from churn_io import kafka
from churn_io.clock import wall_clock
from churn_io.customers.erasure import restore_tombstones, tombstones_in
from churn_io.customers.transaction import CustomerUpdater
from churn_io.missing_rights import missing_right
from churn_io.opening import open_store
from churn_io.probes import serving_probes
from churn_io.process import run_until_stopped, with_retries
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.connection import StateLost, WritesLost
from churn_io.store.registry import Decision, Report
from churn_io.tombstones import Tombstone
from trainer.books import Books
from trainer.evaluation.outcomes import measure_outcomes
from trainer.history.archive import Archive
from trainer.history.archiver import Archiver, sync_tombstones
from trainer.history.checkpoint import Checkpoints
from trainer.history.migrations import record_kept_sides
from trainer.history.parquet_store import DamagedFile
from trainer.history.recomputing import split_waiting_customers
from trainer.history.summaries import record_summaries
from trainer.metrics import TrainerMetrics
from trainer.recording import record_figures

logger = logging.getLogger(__name__)

DEFAULT_PORT = 9465
FIRST_MODEL_RETRY = 10 * MINUTE
"""How often the trainer tries, until a model of the shop's own is live."""
FAILURE_RETRY = HOUR
JOB_RETRY = MINUTE
"""The wait after a failed fit is an hour, and after any other job that failed it is a minute."""
JUDGE_EVERY = 15 * MINUTE
MOST_TIME_JUDGING = 0.02
"""In a large shop, alerts are judged and figures recorded less often, so that each takes this share of the time."""


class Trainer:
    def __init__(self, settings: Settings, store: Store, topics: kafka.Topics) -> None:
        self._settings = settings
        self._store = store
        self._topics = topics
        self._archive = Archive(settings)
        self._checkpoints = Checkpoints(settings.data_dir)
        self._archiver = Archiver(self._archive, topics, settings)
        self._caught_up = asyncio.Event()
        self._stopping = threading.Event()
        self._forgot_at = -1
        self._expired_on = 0
        self._judge_at = self._record_at = self._summarise_at = 0.0
        self._has_looked = False
        self._recorder = CustomerUpdater(store, settings.model_copy(update={"device": "cpu"}))
        self._books = Books(settings, store, self._archive, self._checkpoints)
        self._shared: dict[str, Tombstone] | None = None
        self._failures: dict[str, str] = {}
        self.metrics = TrainerMetrics()

    def blocked_reason(self) -> str | None:
        return " ".join(self._failures.values()) or (None if self._caught_up.is_set() else "archiving the topics")

    async def once(self) -> Report:
        await self._archiver.catch_up()
        self._caught_up.set()
        await self._share_tombstones()
        await self._split_customers()
        await self._check_books()
        report = await asyncio.to_thread(self._refresh)
        await self._summarise()
        await self._share_tombstones()
        await self._report()
        return report

    async def run(self) -> None:
        archive_seconds = self._settings.archive_every / SECOND
        look_seconds = min(self._settings.refresh_every, MINUTE) / SECOND / 4
        jobs = (
            self._keep_archiving(),
            self._keep("save a checkpoint, or erase and split customers", self._keep_in_step, archive_seconds),
            self._keep("check the books", self._check_books, archive_seconds),
            self._keep("look for problems", self._report, archive_seconds),
            self._keep("record the day's figures", self._record, archive_seconds),
            self._keep("count cohorts and compute segments", self._summarise, archive_seconds),
            self._keep("judge the alerts", self._judge_if_due, look_seconds),
            self._keep("look whether a refresh is due", self._refresh_if_due, look_seconds),
        )
        try:
            await run_until_stopped(jobs)
        finally:
            self._stopping.set()

    async def _keep(self, job: str, step: Callable[[], Awaitable[None]], pause_seconds: float) -> None:
        """Repeat a job whatever becomes of it, since archiving must go on.

        From a failure until the job next succeeds, the trainer is not ready, and `status` says why.
        """
        while True:
            try:
                await with_retries(step)
                self._failures.pop(job, None)
            except (StateLost, WritesLost):
                # The workers mend a Redis that has gone back in time, and `status` asks for any rebuild.
                pass
            except Exception as error:
                if missing_right(error):
                    raise
                is_explained = isinstance(error, UserError)
                self._failures[job] = f"It could not {job}: {error if is_explained else type(error).__name__}"
                logger.error("%s", self._failures[job], exc_info=not is_explained)
                await asyncio.sleep(JOB_RETRY / SECOND)
            await asyncio.sleep(pause_seconds)

    async def _keep_archiving(self) -> None:
        """Archive the topics. This needs no Redis, so no events are lost while Redis is down."""
        while True:
            self.metrics.archived.inc(await with_retries(self._archiver.catch_up))
            self.metrics.archived_at.set_to_current_time()
            self._books.archived_at = time.monotonic()
            self.metrics.gaps.set(len(self._archive.gaps.lines()))
            self._caught_up.set()
            await asyncio.sleep(self._settings.archive_every / SECOND)

    async def _keep_in_step(self) -> None:
        """Keep the checkpoint, the tombstones and the split customers the same in Redis, Kafka and the archive."""
        try:
            await asyncio.to_thread(self._checkpoint)
        except StateLost as error:
            logger.error("%s", error)
        except WritesLost:
            logger.warning("Redis has gone back to an earlier state. Its tombstones will be checked again")
        await self._share_tombstones()
        await self._split_customers()

    async def _check_books(self) -> None:
        await self._caught_up.wait()
        await asyncio.to_thread(self._books.check_if_due)
        if self._archive.waiting_file.exists():
            ends = await self._topics.ends(self._settings.source_topics)
            if not (await asyncio.to_thread(self._store.offsets.read)).lag(ends):
                await asyncio.to_thread(self._books.audit.send_restored_alerts)

    async def _report(self) -> None:
        await asyncio.to_thread(lambda: self._store.services.report("trainer", self._books.problems()))

    async def _record(self) -> None:
        def record() -> None:
            store = self._store
            self._checkpoints.require_state(store)
            context = self._recorder.context()
            # Weeks that a stand-in estimated are estimated again, or the swap would show as a change in the shop.
            stand_ins = {version for version, card in store.registry.cards().items() if card.stand_in}
            replaced = stand_ins - {store.control.read().model.live}
            is_outdated = any(day.estimated and day.model_version in replaced for day in store.figures.days().values())
            record_figures(store, context, history_changed=is_outdated, imports=self._archive.imports)

        if (started := time.monotonic()) >= self._record_at:
            await asyncio.to_thread(record)
            self._record_at = started + min((time.monotonic() - started) / MOST_TIME_JUDGING, JUDGE_EVERY / SECOND)

    async def _summarise(self) -> None:
        await self._caught_up.wait()
        if (started := time.monotonic()) >= self._summarise_at:
            # An erasure or a split during the pass sets this to zero, and so asks for another.
            self._summarise_at = started
            await asyncio.to_thread(self._checkpoints.require_state, self._store)
            # The archiver reports a damaged file as a gap, and refills it.
            with contextlib.suppress(DamagedFile):
                await asyncio.to_thread(record_summaries, self._store, self._archive, self._settings)
            if self._summarise_at:
                self._summarise_at = started + (time.monotonic() - started) / MOST_TIME_JUDGING

    async def _split_customers(self) -> None:
        if await asyncio.to_thread(len, self._store.to_split):
            # The archive must have all that Redis has about those customers, and the note that parts them.
            await self._archiver.catch_up()
            with contextlib.suppress(StateLost, WritesLost):
                await asyncio.to_thread(
                    split_waiting_customers, CustomerUpdater(self._store, self._settings), self._archive
                )
            self._summarise_at = 0.0

    async def _share_tombstones(self) -> None:
        if (ours := self._archive.tombstones().entries) != self._shared:
            await sync_tombstones(self._archive, self._topics, self._settings)
            # The erasures topic may have brought tombstones that Redis has lost.
            self._shared = ours
            self._forgot_at = -1

    def _checkpoint(self) -> None:
        self._checkpoints.update(self._store)
        record_kept_sides(self._store, self._archive.folder)
        # The workers mend a Redis that has gone back in time. The trainer keeps no records in memory, so it goes on.
        self._store.customers.lost_writes = False
        control = self._store.control.read()
        keep = self._settings.archive_keep
        # `forget` may have been run on a machine that cannot reach this archive.
        if control.metadata.forgot_at != self._forgot_at:
            self._archive.erase(tombstones_in(self._store))
            self._summarise_at = 0.0
            # Redis may also have gone back to a state from before a `forget`.
            live = CustomerUpdater(self._store, self._settings)
            restored = restore_tombstones(live, self._archive.tombstones().entries)
            if control.metadata.forgot_at > wall_clock() - DAY:
                self._store.redis.rewrite_files()
            # Redis may roll back again. After restoring tombstones, leave `_forgot_at` unset so that the next cycle
            # checks them.
            self._forgot_at = -1 if restored else control.metadata.forgot_at
        if keep and control.time.clock // DAY > self._expired_on:
            self._archive.expire(control.time.clock - keep)
            self._expired_on = control.time.clock // DAY

    async def _refresh_if_due(self) -> None:
        def is_due() -> bool:
            every = self._settings.refresh_every
            if not self._store.registry.has_own_model():
                every = min(every, FIRST_MODEL_RETRY)
            is_time = not 0 <= wall_clock() - self._store.control.read().model.refreshed_at < every
            return is_time or (not self._has_looked and self._asks_for_another_definition())

        await self._caught_up.wait()
        if await asyncio.to_thread(is_due):
            await self._attempt()
        self._has_looked = True

    async def _judge_if_due(self) -> None:
        await self._caught_up.wait()
        if time.monotonic() >= self._judge_at:
            await asyncio.to_thread(self._judge)

    def _asks_for_another_definition(self) -> bool:
        """Whether the settings differ from the live model.

        The first refresh then comes at once, and not on schedule.
        """
        settings = self._settings
        live = self._store.registry.live_card()
        return not live or settings.churn not in (None, live.churn) or settings.horizon not in (None, live.horizon)

    async def _attempt(self) -> None:
        started = time.monotonic()
        try:
            report = await asyncio.to_thread(self._refresh)
            logger.log(logging.WARNING if report.outcome == "waiting" else logging.INFO, "%s", report.summary)
            self.metrics.runs.labels(report.outcome).inc()
        except (StateLost, WritesLost):
            return
        except Exception as error:
            # Whatever went wrong with the fit, the live model stays and archiving must go on.
            logger.error("The refresh failed: %s", error, exc_info=not isinstance(error, UserError))
            self.metrics.runs.labels("failed").inc()
            failure = Decision("", "failed", str(error) or type(error).__name__)
            await with_retries(partial(asyncio.to_thread, self._store.registry.note, failure))
            await asyncio.sleep(min(self._settings.refresh_every, FAILURE_RETRY) / SECOND)
        self.metrics.run_seconds.set(time.monotonic() - started)

    def _refresh(self) -> Report:
        self._checkpoint()
        report = refresh_in_subprocess(self._settings, self._stopping)
        self._checkpoints.update(self._store)
        self._judge()
        return report

    def _judge(self) -> None:
        started = time.monotonic()
        try:
            self.metrics.show(measure_outcomes(self._store, self._archive))
        except DamagedFile as error:
            logger.warning("The alerts' outcomes were not measured: %s", error)
        self._judge_at = started + max(JUDGE_EVERY / SECOND, (time.monotonic() - started) / MOST_TIME_JUDGING)


def refresh_in_subprocess(settings: Settings, stopping: threading.Event) -> Report:
    """PyTorch never gives its memory back, and the trainer runs for months."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_refresh_and_send, args=(settings, sender), daemon=True)
    process.start()
    sender.close()
    try:
        while not receiver.poll(0.1):
            if stopping.is_set():
                return Report("skipped", "The trainer is stopping.")
        outcome: Report | str = receiver.recv()
    except EOFError:
        raise UserError(
            "The fit ended without a result. The log above says why, unless it ran out of memory."
        ) from None
    finally:
        process.kill()
        process.join()
    if isinstance(outcome, str):
        raise UserError(outcome)
    return outcome


def _refresh_and_send(settings: Settings, sender: Connection) -> None:
    from trainer.refresh import refresh

    try:
        sender.send(refresh(Store(settings), Archive(settings), settings, unwatched))
    except UserError as error:
        sender.send(str(error))


async def serve(settings: Settings, *, once: bool) -> Report | None:
    store = open_store(settings)
    async with kafka.Topics.open(settings) as topics:
        await topics.create_missing(settings.topics)
        trainer = Trainer(settings, store, topics)
        if once:
            report = await trainer.once()
            # A trainer that a scheduler starts counts as running until it has missed a turn.
            store.services.beat("trainer", max(2 * settings.refresh_every, HOUR))
            return report
        with serving_probes(settings, DEFAULT_PORT, trainer.metrics.registry, trainer.blocked_reason):
            await trainer.run()
        return None

"""When the trainer checks the books, and the problems that it reports."""

import time
from collections.abc import Iterator

from churn_core.times import DAY, HOUR, NEVER, SECOND, format_date, parse_iso
from churn_io.clock import wall_clock
from churn_io.customers.transaction import CustomerUpdater
from churn_io.settings import Settings
from churn_io.store import Store
from churn_io.store.services import Problem
from trainer.history.archive import Archive
from trainer.history.archiver import archive_now
from trainer.history.audit import Audit
from trainer.history.checkpoint import Checkpoints
from trainer.imports.finishing import finish_interrupted

AUDIT_EVERY = DAY
STALE_ARCHIVE = HOUR
STALE_MODEL = 14 * DAY
"""These two are the limits of the Prometheus rules of the same names."""


class Books:
    def __init__(self, settings: Settings, store: Store, archive: Archive, checkpoints: Checkpoints) -> None:
        self._settings = settings
        self._store = store
        self._archive = archive
        self._checkpoints = checkpoints
        self.audit = Audit(
            CustomerUpdater(store, settings.model_copy(update={"device": "cpu"})), self._archive, settings
        )
        self._audit_at = 0.0
        self._audited_recovery = NEVER
        self._unmended = 0
        self.archived_at = time.monotonic()

    def check_if_due(self) -> None:
        """The audit runs at the start, after any recovery, and daily."""
        finish_interrupted(self._store, self._archive, self._settings)
        control = self._checkpoints.require_state(self._store)
        if time.monotonic() >= self._audit_at or control.metadata.recovered_at != self._audited_recovery:
            unmended = self.audit.run()
            if unmended is not None and self._store.control.read().holds.short:
                # A lost customer's latest order may not have been archived yet, and without it they would look silent.
                archive_now(self._archive, self._settings)
                unmended = self.audit.run()
            if unmended is None:
                return
            self._unmended = unmended
            self._audit_at = time.monotonic() + AUDIT_EVERY / SECOND
            self._audited_recovery = control.metadata.recovered_at
        if not (self._unmended or self._archive.gaps.lines()) and self._store.control.read().holds.short:
            self._store.control.hold_while_short(False)

    def problems(self) -> Iterator[Problem]:
        """Work that is not being done. A model that is old because no candidate has beaten it is no problem."""
        if gaps := self._archive.gaps.summary():
            headline, *advice_lines = gaps.splitlines()
            yield Problem("gaps", headline, " ".join(advice_lines))
        if self._unmended:
            advice = f"The archive has events of {self._unmended:,} customers that could not be loaded. Empty Redis, "
            yield Problem("books", "Some customers are incomplete.", advice + "and run `churnwatch rebuild`.")
        if time.monotonic() - self.archived_at > STALE_ARCHIVE / SECOND:
            advice = "Events that leave Kafka unarchived are lost to training and to backups. See the trainer's log."
            yield Problem("archive", "Nothing has been archived for an hour.", advice)
        control = self._store.control.read()
        model = control.model
        card = self._store.registry.live_card()
        for last in self._store.registry.history()[-1:]:
            if last.outcome == "failed" and last.at > model.refreshed_at:
                advice = f"It is tried again within the hour. The cause: {last.why}"
                yield Problem("refresh", "The model could not be refreshed.", advice)
        is_stuck = model.pinned or NEVER < model.refreshed_at < wall_clock() - 2 * self._settings.refresh_every - HOUR
        if is_stuck and card and control.time.clock - (until := parse_iso(card.trained_until)) > STALE_MODEL:
            advice = (
                "A rollback holds it until `churnwatch models release`." if model.pinned else "See the trainer's log."
            )
            yield Problem("model", f"The model has learnt nothing since {format_date(until)}.", advice)

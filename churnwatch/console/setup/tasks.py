"""What each job does. This module is the job's process, and the console itself never imports it."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from churn_core.definitions.choice import choose_definition
from churn_core.errors import OpenQuestions, UserError
from churn_core.events.feed import end_of
from churn_core.events.message import Message
from churn_core.times import NEVER, format_date
from churn_io.clock import wall_clock
from churn_io.customers import samples
from churn_io.customers.transaction import CustomerUpdater
from churn_io.opening import open_store
from churn_io.settings import Settings, load_settings, settings_of
from churn_io.sources.files.customers import read_details
from churn_io.sources.files.reading import Reading, read_unmerged
from churn_io.sources.files.summary import NOT_USED, TableUse
from churnwatch.console.setup import uploads
from churnwatch.console.setup.state import Finding, Job, Remembered, Upload
from churnwatch.operations.announce import announce_marked, describe
from churnwatch.operations.policy import read_percent_changes
from stream_app.pull.apis.database import Database
from trainer.history.archive import Archive
from trainer.imports.differences import alerts_to_come
from trainer.imports.importing import NeedsConfirmation, import_details, import_history
from trainer.imports.undoing import undo_import

REPORT_SECONDS = 0.5
USUAL_HOLDOUT = 0.1


class Tasks:
    """Each kind of job has a method, which gives its result in words."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._data_dir = settings.data_dir
        self._archive = Archive(settings)
        self._job = Job.read(settings.data_dir)
        self._upload = Upload.read(settings.data_dir)
        self._reported_at = 0.0

    def run(self) -> None:
        job = self._job
        task: Callable[..., str] = getattr(self, f"_{job.kind}")
        try:
            job.outcome = task(**job.arguments)
            job.state = "done"
        except UserError as error:
            job.outcome = self._with_users_names(str(error))
            if job.kind in ("read", "import"):
                job.outcome = uploads.for_a_page(job.outcome)
            job.state = "failed"
        job.save(self._data_dir)

    def _progress(self, task: str, done: int, total: int) -> None:
        task = self._with_users_names(task)
        if task != self._job.task or time.monotonic() - self._reported_at > REPORT_SECONDS:
            self._job.task = task
            self._job.share_done = done / max(total, 1)
            self._job.save(self._data_dir)
            self._reported_at = time.monotonic()

    def _with_users_names(self, text: str) -> str:
        for stored, name in self._upload.names.items():
            text = text.replace(f"{uploads.folder_of(self._data_dir)}/{stored}", name).replace(stored, name)
        return text

    def _files(self) -> tuple[list[Path], Settings]:
        """The uploaded files, and the settings with all that has been answered about them and their headers."""
        upload = self._upload
        if not upload.names:
            raise UserError("The uploaded files are gone. Upload them again.")
        settings = Remembered.added_to(self._settings)
        own = {name: settings_of(answer for file, answer in upload.answers if file == name) for name in upload.names}
        settings = settings.model_copy(update={"files": settings.files | own})
        return [uploads.folder_of(self._data_dir) / name for name in upload.names], settings

    def _look(self, file: str, table: TableUse) -> None:
        self._upload.tables[Path(file).name] = table

    def _reading(self, say: Callable[[str], None] | None = None) -> Reading:
        return read_unmerged(*self._files(), self._progress, say=say, look=self._look)

    def _details(self) -> list[Message]:
        paths, settings = self._files()
        return [row for path in paths for row in read_details(path, settings.for_file(path), wall_clock(), self._look)]

    def _read(self) -> str:
        upload = self._upload
        try:
            if upload.query:
                self._progress("Running the query", 0, 1)
                Database(self._settings).save_rows(upload.query, self._files()[0][0])
            if upload.of_details:
                upload.figures = {"Customers": f"{len({message.customer_id for message in self._details()}):,}"}
            else:
                self._read_history()
        except OpenQuestions as asked:
            upload.questions = [
                replace(each, text=uploads.for_a_page(each.text), file=Path(each.file).name) for each in asked.questions
            ]
        finally:
            upload.save(self._data_dir)
        return ""

    def _read_history(self) -> None:
        upload = self._upload
        said: list[str] = []
        log, _, summary = self._reading(said.append)
        store = open_store(self._settings)
        upload.alerts = alerts_to_come(CustomerUpdater(store, self._settings), log)
        # The page shows the columns as a table.
        lines = [line for line in said[0].removesuffix(str(summary)).splitlines() if not line.startswith(NOT_USED)]
        upload.account = self._with_users_names("\n".join(lines))
        upload.figures = dict(line.strip().split("  ", 1) for line in str(summary).splitlines())
        upload.doubts = summary.doubts(whole_history=not store.customers.census(NEVER).customers)

    def _import(self, confirmed: str = "", no_alerts: str = "") -> str:
        upload = self._upload
        names = list(upload.names.values())
        try:
            if upload.of_details:
                import_details(self._details(), self._settings, files=names, confirmed=bool(confirmed))
            else:
                log, currency, _ = self._reading()
                import_history(
                    log,
                    self._settings,
                    self._progress,
                    print,
                    currency,
                    files=names,
                    confirmed=bool(confirmed),
                    fit_later=True,
                    alerts=not no_alerts,
                )
        except NeedsConfirmation as error:
            upload.objections = error.objections
            upload.save(self._data_dir)
            return ""
        uploads.remember(self._data_dir, upload)
        uploads.remove_files(self._data_dir)
        return ""

    def _undo(self, number: str) -> str:
        self._progress("Taking the import back", 0, 1)
        entry = undo_import(int(number), self._settings, self._progress, print)
        return f"The import of {', '.join(entry.files)} is undone. {entry.outcome}"

    def _backtest(self) -> str:
        from churnwatch.report.opening import opening_of
        from trainer.backtest.history import Plan, backtest
        from trainer.backtest.methods import OURS
        from trainer.backtest.verdict import SIMPLE_RULES

        settings = self._settings
        store = open_store(settings)
        imports = [entry.id for entry in self._archive.imports.listed()]
        if not len(log := self._archive.events()):
            raise UserError("No events have been archived yet. Try again in a minute.")
        live = store.registry.live_card()
        churn = settings.churn or (live.churn if live else None)
        kind = choose_definition(log, given=churn, horizon_given=settings.horizon is not None).kind
        # The owner waits for the verdict, so the model is compared with the simple rules, and not with every method.
        plan = Plan(methods=(OURS, *SIMPLE_RULES), capacity=store.control.read().policy.alerts_per_week or None)
        result = backtest(log, end_of(log, kind.feed_kinds()), kind, settings, plan, self._progress)
        findings, caveats, _ = result.verdict
        Finding(imports, format_date(wall_clock()), opening_of(result).headline, findings, caveats).save(self._data_dir)
        return ""

    def _preview(self, alerts_per_week: str, holdout_percent: str, first_time_buyers: str = "") -> str:
        from trainer.evaluation.results import what_a_holdout_shows

        self._progress("Replaying the last weeks", 0, 1)
        store = open_store(self._settings)
        control = store.control.read()
        changes = read_percent_changes(alerts_per_week, holdout_percent, first_time_buyers)
        choices = msgspec.structs.replace(control.policy, **changes).choices
        context = CustomerUpdater(store, self._settings).context(control)
        figures = samples.preview(store, context, choices)
        unlimited = samples.preview(store, context, msgspec.structs.replace(choices, alerts_per_week=None))
        # The alerts that were counted leave the hold-out out.
        earned = figures.alerts_a_week / (1 - choices.holdout_share)
        shows = what_a_holdout_shows(earned, choices.holdout_share or USUAL_HOLDOUT, context.policy.definition)
        without = f" With no limit it would be {unlimited.alerts_a_week:,g}." if figures != unlimited else ""
        return (
            f"Over the last {samples.PREVIEW_WEEKS} weeks, you would have had {figures.alerts_a_week:,g} alerts a "
            f"week.{without} Customers at risk now: {figures.at_risk:,}. {shows}"
        )

    def _announce(self, most: str = "") -> str:
        announced = announce_marked(self._settings, int(most) if most else None)
        return describe(announced, again="another time")


if __name__ == "__main__":
    Tasks(load_settings(data_dir=sys.argv[1])).run()

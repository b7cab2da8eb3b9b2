"""The demo's refresh: a real trainer fits a new model while the stream goes on."""

from contextlib import ExitStack
from pathlib import Path

from churn_io.monitor.opening import open_store
from churn_io.settings import Settings
from churnwatch.demo.processes import Child, churnwatch_command, environment_for, running
from churnwatch.terminal import show

STARTS_AT, ENDS_BY = 0.25, 0.8
"""Shares of the stream. If the fit has not ended by the second, the stream waits for it."""


class Refresh:
    def __init__(self, settings: Settings, stack: ExitStack, folder: Path) -> None:
        self._settings, self._stack, self._folder = settings, stack, folder
        self._trainer: Child | None = None
        self._reported = False

    def lets_pass(self, share_streamed: float) -> bool:
        if self._trainer is None:
            if share_streamed >= STARTS_AT:
                show("-- The trainer archives the topics and fits a new model, while the stream goes on.")
                command, env = churnwatch_command("trainer", "--once"), environment_for(self._settings)
                self._trainer = self._stack.enter_context(running(command, self._folder / "trainer.log", env))
        elif not self._reported and (code := self._trainer.process.poll()) is not None:
            if code:
                self._trainer.require_running()
            summary = open_store(self._settings).control.read().model.refresh_summary
            show(f"-- {summary}" + " The worker swaps to it with no restart." * summary.startswith("Published"))
            self._reported = True
        return self._reported or share_streamed < ENDS_BY

"""Heavy jobs run one at a time, each in a process of its own, so that the console stays small and answers."""

import fcntl
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from churn_core.errors import UserError
from churn_io.disk import locked
from churn_io.settings import SETUP_FOLDER
from churnwatch.console.setup.state import Job, JobKind, Upload

TITLES = {
    "read": "Reading your data",
    "import": "Importing your history",
    "undo": "Undoing an import",
    "backtest": "Testing churnwatch on your past",
    "preview": "Working out the preview",
    "announce": "Raising the alerts",
}
_GIVE_WAY = ("read", "backtest", "preview")
"""These jobs change nothing, so one of them is ended when something else is asked for."""


class Jobs:
    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir

    def latest(self) -> Job:
        with self._looking() as (job, _):
            return job

    @contextmanager
    def idle(self) -> Iterator[IO[str]]:
        """No job runs within this block. Raises UserError if one is running that must not be ended."""
        with self._looking() as (job, pid_file):
            if job.kind and job.state == "running":
                if job.kind not in _GIVE_WAY:
                    raise UserError(f"churnwatch is still {TITLES[job.kind].lower()}. Try again when that is done.")
                with suppress(ProcessLookupError):
                    os.kill(int(Path(pid_file.name).read_text()), signal.SIGKILL)
                Job().save(self._data_dir)
            fcntl.flock(pid_file, fcntl.LOCK_EX)
            yield pid_file

    def start(self, kind: JobKind, **arguments: str) -> None:
        with self.idle() as pid_file:
            Job(kind, arguments, "running").save(self._data_dir)
            command = [sys.executable, "-m", "churnwatch.console.setup.tasks", str(self._data_dir)]
            # The job holds the locked file as its input. It also inherits the console's own pid file, by which `up`
            # finds it and ends it with the console.
            process = subprocess.Popen(command, stdin=pid_file, close_fds=False)
            pid_file.truncate(0)
            pid_file.write(str(process.pid))
        threading.Thread(target=process.wait, daemon=True).start()

    def resume(self) -> None:
        """Start an import or an undo again, if it was at work when churnwatch stopped. Both are safe to repeat."""
        job = Job.read(self._data_dir)
        was_stopped = job.state == "running" and self.latest().state == "failed"
        if was_stopped and (job.kind == "undo" or (job.kind == "import" and Upload.read(self._data_dir).names)):
            self.start(job.kind, **job.arguments)

    @contextmanager
    def _looking(self) -> Iterator[tuple[Job, IO[str]]]:
        """A job's process holds a lock on the pid file, so a job that died is never taken for one that runs."""
        folder = self._data_dir / SETUP_FOLDER
        with locked(folder / "jobs.lock"), (folder / "job.pid").open("a") as pid_file:
            try:
                fcntl.flock(pid_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                has_ended = True
            except BlockingIOError:
                has_ended = False
            job = Job.read(self._data_dir)
            if has_ended and job.state == "running":
                job.state = "failed"
                job.outcome = (
                    "It stopped before it had finished, most likely because churnwatch was restarted. It is safe to "
                    "try again. If it keeps stopping, check the machine's free memory, and `logs/console.log`."
                )
            yield job, pid_file

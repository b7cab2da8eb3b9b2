"""Child processes: starting one, waiting for its port, and stopping it."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from churn_core.errors import UserError
from churn_io.settings import PREFIX, Settings, as_given

STOP_SECONDS = 10
START_SECONDS = 60
LONGEST_ERROR = 3000


def free_port(preferred: int = 0) -> int:
    with suppress(OSError), socket.create_server(("127.0.0.1", preferred)) as listener:
        return int(listener.getsockname()[1])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[bytes]
    log: Path

    def require_running(self) -> None:
        if self.process.poll() is not None:
            raise ended(self.log)

    def await_port(self, port: int, host: str = "127.0.0.1") -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            self.require_running()
            try:
                socket.create_connection((host, port), 1).close()
                return
            except OSError:
                if time.monotonic() > deadline:
                    raise UserError(f"The {self.log.stem} process did not start in {START_SECONDS} s.") from None
                time.sleep(0.05)


def ended(log: Path) -> UserError:
    last_words = "\n".join(log.read_text(errors="replace").splitlines()[-20:])
    return UserError(f"The {log.stem} process has ended. Its last words:\n{last_words}")


def start(command: Sequence[str], log: Path, env: Mapping[str, str] | None = None, keeps: Sequence[int] = ()) -> Child:
    """The child has a session of its own, so Ctrl-C reaches only us. It inherits the file descriptors in `keeps`."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=log.parent, env=env,
            start_new_session=True, pass_fds=keeps,
        )  # fmt: skip
    return Child(process, log)


def stop(children: Collection[Child]) -> None:
    """Ask the children to end, all at once, and kill any that has not done so in time."""
    for child in children:
        child.process.terminate()
    deadline = time.monotonic() + STOP_SECONDS
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(max(deadline - time.monotonic(), 0))
        child.process.kill()
        child.process.wait()


@contextmanager
def running(command: Sequence[str], log: Path, env: Mapping[str, str] | None = None) -> Iterator[Child]:
    child = start(command, log, env)
    try:
        yield child
    finally:
        stop([child])


def churnwatch_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "churnwatch", *map(str, arguments)]


def environment_for(settings: Settings) -> dict[str, str]:
    """Our environment, with exactly these settings in it."""
    env = {name: value for name, value in os.environ.items() if not name.upper().startswith(PREFIX)}
    given = as_given(settings).items()
    return env | {PREFIX + name.upper(): each if isinstance(each, str) else json.dumps(each) for name, each in given}


async def run_beside(settings: Settings, *arguments: str) -> str:
    """Run a command for a service, in a process of its own, as PyTorch and the readers never give memory back.

    Gives what it printed, or raises its error.
    """
    process = await asyncio.create_subprocess_exec(
        *churnwatch_command(*arguments),
        env=environment_for(settings),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        said, errors = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        cause = " ".join(errors.decode(errors="replace").split("error: ", 1)[-1].split())[-LONGEST_ERROR:]
        raise UserError(cause or "It may have run out of memory.")
    return said.decode().strip()

"""Child processes on loopback that end when we do."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pydantic import SecretStr

from churn_core.errors import UserError
from churn_io.settings import PREFIX, Settings

STOP_SECONDS = 10
START_SECONDS = 60


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


@dataclass(frozen=True)
class Child:
    process: subprocess.Popen[bytes]
    log: Path

    def require_running(self) -> None:
        if self.process.poll() is not None:
            last_words = "\n".join(self.log.read_text(errors="replace").splitlines()[-20:])
            raise UserError(f"The {self.log.stem} process has ended. Its last words:\n{last_words}")

    def await_port(self, port: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            self.require_running()
            try:
                socket.create_connection(("127.0.0.1", port), 1).close()
                return
            except OSError:
                if time.monotonic() > deadline:
                    raise UserError(f"The {self.log.stem} process did not start in {START_SECONDS} s.") from None
                time.sleep(0.05)


@contextmanager
def running(command: Sequence[str], log: Path, env: Mapping[str, str] | None = None) -> Iterator[Child]:
    """The child has a session of its own, so Ctrl-C reaches only us, and we stop things in order."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=log.parent, env=env,
            start_new_session=True,
        )  # fmt: skip
    try:
        yield Child(process, log)
    finally:
        try:
            process.terminate()
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            pass
        finally:
            process.kill()
            process.wait()


@contextmanager
def private_redis(folder: Path, port: int, *options: str) -> Iterator[Child]:
    server = shutil.which("redis-server")
    if server is None:
        raise UserError("redis-server is not on PATH. Install Redis 7 or later with apt, brew or conda.")
    command = [server, "--bind", "127.0.0.1", "--port", str(port), "--save", "", *options]
    with running(command, folder / "redis.log") as child:
        child.await_port(port)
        yield child


def churnwatch_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "churnwatch", *map(str, arguments)]


def environment_for(settings: Settings) -> dict[str, str]:
    """Our environment, with exactly these settings in it."""
    env = {name: value for name, value in os.environ.items() if not name.upper().startswith(PREFIX)}
    for name in settings.model_fields_set:
        value = getattr(settings, name)
        if isinstance(value, SecretStr):
            value = value.get_secret_value()
        if value is not None:
            env[PREFIX + name.upper()] = json.dumps(value) if isinstance(value, dict | list) else str(value)
    return env

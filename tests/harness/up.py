"""A real `churnwatch up`, with its own Kafka and Redis, driven as its user drives it."""

import json
import os
import re
import signal
import urllib.request
from contextlib import ExitStack, suppress
from pathlib import Path

from churn_io.settings import load_settings, secret_text
from churn_io.store import Store
from churnwatch.up import processes
from churnwatch.up.processes import churnwatch_command, free_port
from tests.harness.installation import Installation, wait_for


class Up(Installation):
    """Use it in a `with` block, and call `launch`. Commands know nothing but DATA_DIR, as a user's would."""

    def __init__(self, folder, data_dir=None):
        ExitStack.__init__(self)
        self.folder = folder
        self.data_dir = data_dir or folder / "data"
        self.port = free_port()
        self.services = []
        self.child = None
        self.callback(self._tidy)

    def environment(self, overrides):
        given = {"data_dir": self.data_dir, **overrides}
        return os.environ | {f"CHURNWATCH_{name.upper()}": str(value) for name, value in given.items()}

    def launch(self, *arguments, seconds=180, **env):
        """Start `up`, and wait for the console's link."""
        log = self.folder / "up.log"
        log.unlink(missing_ok=True)
        command = churnwatch_command("up", "--http-port", self.port, *arguments)
        self.child = processes.start(command, log, self.environment(env))

        def link():
            self.child.require_running()
            return re.search(r"The console is at (\S+token=(\S+))\n", log.read_text())

        self.link, self.token = wait_for(link, log.read_text, seconds).groups()
        self.settings = load_settings(data_dir=self.data_dir)
        self.store = Store(self.settings)
        self.producer = self.new_producer()
        return self

    def client_options(self):
        return {
            "bootstrap.servers": self.settings.kafka_brokers,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": self.settings.kafka_username,
            "sasl.password": secret_text(self.settings.kafka_password),
            "log_level": 0,
        }

    def api(self, path):
        url = f"http://127.0.0.1:{self.port}/api/{path}"
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {self.token}"})
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)

    def pids(self):
        """The children that still run, by name."""
        running = {}
        for file in self.data_dir.glob("logs/*.pid"):
            with suppress(OSError, ValueError):
                if Path(f"/proc/{int(file.read_text())}/cwd").readlink().parent == self.data_dir.resolve():
                    running[file.stem] = int(file.read_text())
        return running

    def interrupt(self):
        self.child.process.send_signal(signal.SIGINT)
        return self.child.process.wait(60)

    def kill_everything(self):
        self.child.process.kill()
        self.child.process.wait()
        for pid in self.pids().values():
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)

    def _tidy(self):
        if self.child:
            self.kill_everything()

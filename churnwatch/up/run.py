"""What `up` does, in order: start the servers, load any history, and then keep the services running."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from redis.exceptions import RedisError

from churn_core.errors import UserError
from churn_core.times import SECOND
from churn_io.probes import listen
from churn_io.settings import (
    MEANING_SETTINGS,
    SETUP_FOLDER,
    UP_FILE,
    VENDOR_NAMES,
    Settings,
    as_given,
    read_json,
    read_saved,
    save_settings,
    secret_text,
)
from churn_io.store import Store
from churn_io.store.control import Control
from churn_io.store.keys import STORE_FORMAT
from churnwatch.terminal import progress_bars, remark, show
from churnwatch.up.autostart import where_to_find
from churnwatch.up.processes import churnwatch_command, environment_for
from churnwatch.up.servers import own_servers
from churnwatch.up.supervisor import Supervisor

CONSOLE_PORT = 9466
RECEIVE_PORT = 9468
LOOK_SECONDS = 1

_PULL = ("woocommerce_url", "stripe_key", "shopify_shop", "database_query")
_SHOP_KEYS = (
    "woocommerce_url",
    "woocommerce_key",
    "stripe_key",
    "stripe_url",
    "shopify_shop",
    "shopify_client",
    "database_",
)
_DELIVER = ("webhook_url", "slack_url", "klaviyo_key", "hubspot_key", "segment_key", "smtp_url", "destinations")


def run_up(settings: Settings, files: Sequence[Path], *, confirmed: bool) -> None:
    os.umask(0o077)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with progress_bars() as progress:
            supervisor, own = stack.enter_context(own_servers(settings, progress))
        with listen(own, CONSOLE_PORT) as listener:
            own = own.model_copy(update={"http_port": listener.getsockname()[1]})
        store = Store(own)
        given = _not_saved(own)
        save_settings(own.data_dir, {name: given.get(name) for name in MEANING_SETTINGS}, UP_FILE)
        _rebuild_if_lost(Store(own), own)
        if files and _run(own, "import", "--fit-later", *(["--yes"] if confirmed else []), "--", *files):
            raise UserError("The import failed, so `up` has not started. Mend the command, or leave the files out.")
        services = SupervisedServices(supervisor, own)
        services.follow_settings()
        (own.data_dir / SETUP_FOLDER).mkdir(exist_ok=True)
        console = where_to_find(start_console(supervisor, own), own.data_dir)
        show(f"churnwatch is up, and keeps everything in {own.data_dir}. Ctrl-C stops it.\n{console}")
        while True:
            with suppress(RedisError, UserError):
                store.services.set_supervised(supervisor.states(), 10 * LOOK_SECONDS * SECOND)
                for name in services.follow_settings():
                    store.services.retire(name)
                    if name == "pull":
                        store.control.retire_pull()
            time.sleep(LOOK_SECONDS)


def start_console(supervisor: Supervisor, settings: Settings) -> str:
    """Start the console, and give its link once it answers."""
    port = settings.http_port or CONSOLE_PORT
    host = settings.http_host.replace("0.0.0.0", "127.0.0.1")
    own = Settings.only(**_not_saved(settings))
    supervisor.keep("console", churnwatch_command("console"), environment_for(own)).await_port(port, host)
    query = f"?token={quote(token)}" if (token := secret_text(settings.console_token)) else ""
    return f"{_address(host, port)}/{query}"


def _address(host: str, port: int) -> str:
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _rebuild_if_lost(store: Store, settings: Settings) -> None:
    # The trainer's own reader is slow to import, and large. `rebuild` or the trainer deals with a damaged checkpoint.
    checkpoint = {}
    with suppress(UserError):
        checkpoint = read_json(settings.data_dir, "checkpoint.json")
    archive = settings.data_dir / "archive"
    has_events = any(archive.glob("events/*.parquet"))
    has_all = has_events and not any((archive / name).exists() for name in ("gaps.txt", "expired.txt"))
    if has_all and store.customers.commits() < checkpoint.get("commits", 0):
        # Redis's file was cut short, which may have brought back what was undone since. So none of it is kept, unless
        # Redis may know more than the archive. The trainer's audit then loads what is missing.
        store.redis.client.flushall()
    metadata = store.control.read().metadata
    if metadata.format:
        lost = metadata.format == STORE_FORMAT and bool(store.customers.audit()[1])
    else:
        lost = checkpoint.get("control", {}).get("format") or has_events
    if lost or metadata.rebuilding:
        remark("Redis has lost its state, or DATA_DIR was restored from a backup. Filling Redis from the archive.")
        if _run(settings, "rebuild") and not store.control.read().metadata.format:
            # It failed before it began. Without this mark, a worker would take the empty Redis for a new shop's.
            store.control.begin_rebuild(Control.of({}))


def _run(settings: Settings, *arguments: object) -> int:
    """Run a command on our terminal, in a process of its own, so that its memory is given back."""
    return subprocess.run(churnwatch_command(*arguments), env=environment_for(settings), check=False).returncode


def _not_saved(settings: Settings) -> dict[str, Any]:
    """The settings that were given to `up` itself. Children read the saved ones afresh, since those can change."""
    saved = as_given(Settings.only(**read_saved(settings.data_dir)))
    return {name: value for name, value in as_given(settings).items() if saved.get(name) != value}


class SupervisedServices:
    """The worker and the trainer, and those of `pull`, `receive` and `deliver` that the settings ask for."""

    def __init__(self, supervisor: Supervisor, settings: Settings) -> None:
        self._supervisor = supervisor
        self._data_dir = settings.data_dir
        self._given = _not_saved(settings)
        host = socket.gethostname() if settings.http_host in ("0.0.0.0", "::") else settings.http_host
        self._defaults = {"console_url": _address(host, settings.http_port or CONSOLE_PORT)}
        self._running: dict[str, dict[str, Any]] = {}

    def follow_settings(self) -> set[str]:
        """Start, restart or stop services as the saved settings change. Gives the names of those no longer wanted."""
        settings = self._defaults | read_saved(self._data_dir) | self._given
        receiving = [
            name for name in settings if name == "receive_token" or name.removesuffix("_secret") in VENDOR_NAMES
        ]
        optional = {"pull": _PULL, "deliver": _DELIVER, "receive": receiving}
        names = ["worker", "trainer", *(name for name, keys in optional.items() if any(map(settings.get, keys)))]
        for name in names:
            # Only `pull` is restarted for a shop's key, and only `receive` is reached from outside.
            own = {key: value for key, value in settings.items() if name == "pull" or not key.startswith(_SHOP_KEYS)}
            own |= {"http_host": "127.0.0.1", "http_port": 0} if name != "receive" else {"http_port": RECEIVE_PORT}
            if own != self._running.get(name):
                self._supervisor.keep(name, churnwatch_command(name), environment_for(Settings.only(**own)))
                self._running[name] = own
        unwanted = self._running.keys() - names
        for name in unwanted:
            self._supervisor.drop(name)
            del self._running[name]
        return unwanted

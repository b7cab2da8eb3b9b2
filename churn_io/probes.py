"""The /metrics, /healthz and /readyz endpoints of every service, and the port on which a service listens.

All of them are served by aiohttp. `receive` adds them to its own server, and the other services use `serving_probes`.
The console alone runs on FastAPI, which generates its /openapi.json and validates its API's arguments from the same
definitions. It takes only its socket from here.
"""

import asyncio
import ipaddress
import logging
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.exposition import choose_encoder

from churn_core.errors import UserError
from churn_io.missing_rights import MissingRights
from churn_io.settings import Settings

logger = logging.getLogger(__name__)
# A request that is not valid HTTP is the sender's fault, and aiohttp's log entry would quote its headers.
logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
HUNG_SECONDS = 90
"""This is longer than any batch takes, even one that must first compile its code."""
UNREADY_AFTER_REFUSAL_SECONDS = 10
"""Nothing tells a service that a right has been granted. It counts as granted once its refusals have stopped."""

Reason = Callable[[], str | None]
"""Says what is wrong with the process, or gives None if nothing is."""


class Instruments:
    """Makes one process's metrics, with a common prefix, in a registry of their own."""

    def __init__(self, prefix: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._prefix = prefix
        ProcessCollector(registry=self.registry)

    def counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, namespace=self._prefix, registry=self.registry)

    def gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(name, text, labels, namespace=self._prefix, registry=self.registry)

    def histogram(self, name: str, text: str, buckets: tuple[float, ...] = SECONDS) -> Histogram:
        return Histogram(name, text, namespace=self._prefix, registry=self.registry, buckets=buckets)


def hung_since(since: float | None, part: str) -> str | None:
    stuck = 0 if since is None else time.monotonic() - since
    return f"{part} has been stuck for {stuck:.0f} seconds" if stuck > HUNG_SECONDS else None


class _Refusals:
    """The rights that this process has been refused. Each is logged once, and shown by /readyz while it lasts."""

    RETRY_SECONDS = 2.0
    """How long a service waits before it tries the refused work again."""

    def __init__(self) -> None:
        self._latest = ""
        self._latest_at = 0.0
        self._logged = set[str]()

    def report(self, missing: MissingRights | str) -> None:
        # A refusal that comes after a long time without any is a new incident.
        if time.monotonic() - self._latest_at > HUNG_SECONDS:
            self._logged.clear()
        self._latest = str(missing)
        self._latest_at = time.monotonic()
        if self._latest not in self._logged:
            self._logged.add(self._latest)
            logger.error("%s Waiting for it to be granted.", missing, extra={"said_once": True})

    def current(self) -> str:
        return self._latest if time.monotonic() - self._latest_at < UNREADY_AFTER_REFUSAL_SECONDS else ""


refusals = _Refusals()


@dataclass
class Probes:
    """`blocked_reason` says why the process is not ready, and `hung` says why it should be restarted."""

    registry: CollectorRegistry
    blocked_reason: Reason
    hung: Reason = lambda: None

    def why_unready(self) -> str | None:
        return self.hung() or refusals.current() or self.blocked_reason()

    async def healthz(self, request: web.Request) -> web.Response:
        return _verdict(self.hung())

    async def readyz(self, request: web.Request) -> web.Response:
        return _verdict(self.why_unready())

    async def metrics(self, request: web.Request) -> web.Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encode(self.registry), headers={"Content-Type": content_type})


def _verdict(trouble: str | None) -> web.Response:
    return web.Response(status=503, text=f"{trouble}\n") if trouble else web.Response(text="ok\n")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listen(settings: Settings, default_port: int) -> socket.socket:
    host = settings.http_host
    port = default_port if settings.http_port is None else settings.http_port
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --http-port.") from None


async def start_server(listener: socket.socket, routes: list[web.RouteDef], **options: Any) -> web.AppRunner:
    """The caller stops the server with the runner's `cleanup`, which first lets the requests under way finish."""
    application = web.Application()
    application.add_routes(routes)
    runner = web.AppRunner(application, access_log=None, logger=logger, **options)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=1024).start()
    return runner


_nested: list[Probes] = []
"""The probes of each open `serving_probes` block. The innermost block answers."""


def why_unready() -> str | None:
    """What this process's /readyz says, or None if it is ready."""
    innermost = _nested[-1:]
    return innermost[0].why_unready() if innermost else "starting"


def why_hung() -> str | None:
    """What this process's /healthz says, or None if it is alive."""
    innermost = _nested[-1:]
    return innermost[0].hung() if innermost else None


@contextmanager
def serving_probes(
    settings: Settings,
    default_port: int,
    metrics: CollectorRegistry,
    blocked_reason: Reason,
    hung: Reason = lambda: None,
) -> Iterator[None]:
    """Serves the probes from a thread of their own, so that /healthz answers while the caller's event loop is stuck.

    A block inside another takes over the outer one's server, so the port stays open while a service starts again.
    """
    with ExitStack() as stack:
        _nested.append(Probes(metrics, blocked_reason, hung))
        stack.callback(_nested.pop)
        if len(_nested) == 1:
            listener = stack.enter_context(listen(settings, default_port))
            stop = Future[None]()
            stack.enter_context(ThreadPoolExecutor(1, "probes")).submit(asyncio.run, _serve_probes(listener, stop))
            stack.callback(stop.set_result, None)
        yield


async def _serve_probes(listener: socket.socket, stop: Future[None]) -> None:
    async def answer(request: web.Request) -> web.Response:
        response: web.Response = await getattr(_nested[-1], request.match_info["probe"])(request)
        return response

    runner = await start_server(listener, [web.get("/{probe:metrics|healthz|readyz}", answer)], shutdown_timeout=1)
    await asyncio.wrap_future(stop)
    await runner.cleanup()

"""/metrics, /healthz and /readyz."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    MetricsHandler,
    ProcessCollector,
    disable_created_metrics,
)

from churn_core.errors import UserError
from churn_io.settings import Settings

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
HUNG_SECONDS = 90
"""Longer than any batch takes, even one that must first compile its code."""


class Instruments:
    """Makes one process's metrics, with a common prefix, in a registry of their own."""

    def __init__(self, prefix: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry, self._prefix = CollectorRegistry(), prefix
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


def cannot_listen(host: str, port: int, error: OSError) -> UserError:
    return UserError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another with --http-port.")


@contextmanager
def serving_probes(
    settings: Settings,
    default_port: int,
    metrics: CollectorRegistry,
    blocked_reason: Callable[[], str | None],
    hung: Callable[[], str | None] = lambda: None,
) -> Iterator[None]:
    """`blocked_reason` says why the process is not ready, if it is not, and `hung` why it should be restarted."""

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif (path == "/healthz" and (why := hung())) or (
                path == "/readyz" and (why := hung() or blocked_reason())
            ):
                self._answer(HTTPStatus.SERVICE_UNAVAILABLE, why)
            elif path in ("/healthz", "/readyz"):
                self._answer(HTTPStatus.OK, "ok")
            else:
                self._answer(HTTPStatus.NOT_FOUND, "Try /metrics, /healthz or /readyz.")

        def _answer(self, status: HTTPStatus, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    port = default_port if settings.http_port is None else settings.http_port
    try:
        server = ThreadingHTTPServer((settings.http_host, port), Handler)
    except OSError as error:
        raise cannot_listen(settings.http_host, port, error) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()

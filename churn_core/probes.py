"""/metrics, /healthz and /readyz."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector, disable_created_metrics

from churn_core.errors import UserError
from churn_core.settings import Settings


def new_registry() -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    return registry


@contextmanager
def serving_probes(
    settings: Settings, default_port: int, metrics: CollectorRegistry, obstacle: Callable[[], str | None]
) -> Iterator[None]:
    """`obstacle` says why the process is not ready, if it is not."""

    class Handler(MetricsHandler):
        registry = metrics
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path == "/readyz" and (why := obstacle()):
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
        raise UserError(
            f"Cannot listen on {settings.http_host}:{port}: {error.strerror}. Choose another with --http-port."
        ) from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()

"""The HTTP server, its probes, and the order in which it stops."""

import asyncio
import ipaddress
import logging

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import generate_latest

from churn_io.probes import cannot_listen
from churn_io.process import run_until_stopped
from churn_io.settings import Settings
from stream_app.receive.credentials import Secrets
from stream_app.receive.erasing import Eraser, Forget
from stream_app.receive.routes import Endpoints
from stream_app.receive.writer import TopicWriter

log = logging.getLogger(__name__)
# What is not HTTP is the sender's fault, and the error would quote its headers.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

DEFAULT_PORT = 9468
DRAIN_SECONDS, IDLE_SECONDS = 5, 620
"""An idle connection is kept for longer than load balancers keep theirs."""
_ADDED_BY_PROXIES = ("Forwarded", "X-Forwarded-For", "X-Real-IP")


def _application(routes: Endpoints, writer: TopicWriter) -> web.Application:
    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n") if writer.connected else web.Response(status=503, text="no Kafka\n")

    async def metrics(request: web.Request) -> web.Response:
        # This port faces the world, and a count of webhooks tells how much the shop sells.
        proxied = any(name in request.headers for name in _ADDED_BY_PROXIES)
        if proxied or not request.remote or ipaddress.ip_address(request.remote).is_global:
            raise web.HTTPNotFound
        body = generate_latest(routes.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    application = web.Application()
    application.add_routes(routes.table())
    application.add_routes(web.get(f"/{probe.__name__}", probe) for probe in (healthz, readyz, metrics))
    return application


async def serve(settings: Settings, secrets: Secrets, forget: Forget) -> None:
    writer, eraser = TopicWriter(settings), Eraser(forget)
    runner = web.AppRunner(
        _application(Endpoints(settings, secrets, writer, eraser), writer),
        access_log=None,
        logger=log,
        auto_decompress=False,
        keepalive_timeout=IDLE_SECONDS,
        shutdown_timeout=DRAIN_SECONDS,
    )
    host, port = settings.http_host, DEFAULT_PORT if settings.http_port is None else settings.http_port
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
    except OSError as error:
        raise cannot_listen(host, port, error) from None
    paths = ["/v1/..."] * bool(secrets.token) + [f"/webhooks/{name}" for name in secrets.of_vendors]
    log.info("Listening on %s:%d for %s", host, port, ", ".join(paths))
    writing = asyncio.create_task(writer.run())

    async def until_writer_fails() -> None:
        await asyncio.shield(writing)

    try:
        await run_until_stopped([until_writer_fails()])
    finally:
        # Requests under way are answered before the producer closes.
        await runner.cleanup()
        eraser.close()
        writing.cancel()
        await asyncio.wait([writing])

"""A webhook's receiver, and `deliver` in a thread of the test's own process."""

import asyncio
import base64
import json
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from standardwebhooks import Webhook

from churn_core.alerts.alert import encode_alert
from churn_io.settings import Settings
from churnwatch.demo.processes import free_port
from stream_app.delivery.service import Delivery
from tests.harness.installation import wait_for

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


class Request(NamedTuple):
    path: str
    status: int
    payload: Any
    arrived: float
    headers: Any


class Receiver:
    """Nothing listens until it is entered. `answer` gives a status, or one with headers, for a webhook's payload."""

    def __init__(self, answer=lambda payload: 200):
        self.port, self.answer, self.seen = free_port(), answer, []
        self.url = f"http://127.0.0.1:{self.port}"

    def taken(self, path="/hook"):
        return [request.payload for request in self.seen if (request.path, request.status) == (path, 200)]

    def subjects(self):
        return sorted(payload["subject"] for payload in self.taken())

    def __enter__(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, arrived = self.rfile.read(int(self.headers["content-length"])), time.monotonic()
                signed = self.path == "/hook"
                payload = Webhook(SECRET).verify(body, dict(self.headers)) if signed else json.loads(body)
                answer = receiver.answer(payload) if signed else 200
                status, headers = answer if isinstance(answer, tuple) else (answer, {})
                receiver.seen.append(Request(self.path, status, payload, arrived, self.headers))
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

        self._server = Server(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def produce_alerts(site, alerts):
    for alert in alerts:
        site.producer.produce(site.settings.alerts_topic, encode_alert(alert), alert.subject)
    assert site.producer.flush(60) == 0


@contextmanager
def delivering(site, receiver, **changes):
    """Yields once the backlog has been read. No Redis is given to it."""
    names = "kafka_brokers", "group", "alerts_topic", "partitions", "data_dir"
    given = {name: getattr(site.settings, name) for name in names} | changes
    settings = Settings(**given, webhook_url=f"{receiver.url}/hook", webhook_secret=SECRET)
    opened, stop = Future(), Future()

    async def run():
        async with Delivery.open(settings) as delivery:
            opened.set_result(delivery)
            tasks = [*map(asyncio.create_task, delivery.jobs()), asyncio.wrap_future(stop)]
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            for task in done:
                task.result()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(asyncio.run, run())

        def ready():
            return running.done() or (opened.done() and opened.result().blocked_reason() != "reading the backlog")

        try:
            wait_for(ready, "deliver to read its backlog", 30)
            yield running.result() if running.done() else opened.result()
        finally:
            if not stop.done():
                stop.set_result(None)
            running.result()

"""A webhook's receiver, and `deliver` in a thread of the test's own process."""

import asyncio
import base64
import json
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import Any, NamedTuple

import aiohttp
from msgspec.structs import replace
from standardwebhooks import Webhook

from churn_core.alerts.alert import encode_alert
from churn_core.times import format_iso
from churn_io.clock import wall_clock
from churn_io.settings import Settings
from churnwatch.up.processes import free_port
from stream_app.delivery.bookmark import Bookmark
from stream_app.delivery.collector import AlertCollector
from stream_app.delivery.database import Erasures
from stream_app.delivery.destinations import destinations_of
from stream_app.delivery.queue import Queue
from stream_app.delivery.sender import DeliveryMetrics, Sender
from stream_app.delivery.service import Delivery
from tests.harness.events import an_alert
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


class Call(NamedTuple):
    method: str
    path: str
    headers: Any
    payload: Any
    arrived: float


class MockCrms(ThreadingHTTPServer):
    """Stands in for any API, on loopback. `answer` gives a call's status, JSON body and headers, or the first few."""

    request_queue_size = 64

    def __init__(self, answer=lambda call: (200,)):
        super().__init__(("127.0.0.1", 0), _CrmHandler)
        self.answer, self.calls, self.url = answer, [], f"http://127.0.0.1:{self.server_port}"

    def settings(self, *vendors):
        """Every vendor's URL is ours, whichever are turned on."""
        urls = {f"{name}_url": f"{self.url}/{name}" for name in ("klaviyo", "hubspot", "segment")}
        return urls | {f"{name}_key": f"{name}-s3cret" for name in vendors}

    def to(self, name, *methods):
        return [c for c in self.calls if c.path.split("/")[1] == name and (not methods or c.method in methods)]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _CrmHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        call = Call(self.command, self.path, self.headers, json.loads(body or "null"), time.monotonic())
        status, payload, headers, *_ = *self.server.answer(call), {}, {}
        self.server.calls.append(call)
        self.send_response(status)
        for header in ({"content-type": "application/json"} | headers).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(payload).encode())

    do_GET = do_PATCH = do_POST

    def log_message(self, *_):
        pass


def alert_about(customer, sequence=1, *, value=10.0, time=None, **data):
    """From just now, unless a time is given."""
    alert = an_alert(customer, sequence, value)
    return replace(alert, time=time or format_iso(wall_clock()), data=replace(alert.data, **data))


def produce_alerts(site, alerts):
    for alert in alerts:
        site.producer.produce(site.settings.alerts_topic, encode_alert(alert), alert.subject)
    assert site.producer.flush(60) == 0


@contextmanager
def delivering(site, receiver=None, **changes):
    """Yields once the backlog has been read. No Redis is given to it."""
    names = "kafka_brokers", "group", "alerts_topic", "partitions", "data_dir"
    given = {name: getattr(site.settings, name) for name in names} | changes
    webhook = {"webhook_url": f"{receiver.url}/hook", "webhook_secret": SECRET} if receiver else {}
    settings = Settings(**given, **webhook)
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


class Outlet:
    """One destination's real intake, queue and sender, with no Kafka."""

    def __init__(self, database, settings):
        (destination,) = destinations_of(settings)
        self.sink, self.erasures = destination.sink, Erasures(database, settings.group)
        self.queue = Queue(
            database, self.sink.name, budget=settings.daily_budget, needs_profile=self.sink.needs_profile
        )
        self.metrics = DeliveryMetrics()
        self._collector = AlertCollector(settings, {self.queue: destination}, self.erasures, self.metrics)

    def add(self, *alerts):
        records = [SimpleNamespace(value=encode_alert(alert), partition=0, offset=0) for alert in alerts]
        self._collector._enqueue(records, Bookmark(0, 0))
        return self

    def counts(self):
        return {state: count for state, count in self.queue.tidy(wall_clock()).items() if count}

    def send(self, *alerts, until=None):
        """By default, until nothing waits."""

        async def run():
            async with aiohttp.ClientSession() as session, asyncio.timeout(15):
                self.sender = Sender(self.sink, self.queue, session, self.metrics)
                task = asyncio.create_task(self.sender.run())
                while not (task.done() or (until() if until else "waiting" not in self.counts())):
                    await asyncio.sleep(0.01)
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task

        self.add(*alerts)
        asyncio.run(run())
        return self

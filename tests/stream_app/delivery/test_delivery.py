import base64
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook

from churn_core.alerts.alert import encode_alert
from churn_core.times import DAY, SECOND, parse_iso
from churnwatch.demo.processes import free_port
from stream_app.delivery.queue import MOST_ATTEMPTS, Queue, connect
from stream_app.delivery.service import retry_after
from tests.harness.events import an_alert
from tests.harness.installation import wait_for

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@contextmanager
def receiver(port, script, seen):
    """Answers the webhook with each (delay, status, headers) of the script in turn, and then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, arrived = self.rfile.read(int(self.headers["content-length"])), time.monotonic()
            signed = self.path == "/hook"
            payload = Webhook(SECRET).verify(body, dict(self.headers)) if signed else json.loads(body)
            delay, status, headers = script.pop(0) if signed and script else (0, 200, {})
            time.sleep(delay)
            seen.append((self.path, status, payload, arrived))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def test_no_alert_is_lost_to_a_receiver_that_is_down_limiting_slow_and_redirecting(site):
    port, seen = free_port(), []
    urls = {"webhook_url": f"http://127.0.0.1:{port}/hook", "slack_url": f"http://127.0.0.1:{port}/slack-secret"}
    first = site.start("deliver", webhook_secret=SECRET, **urls).ready()
    alerts = [an_alert(name, value=n) for n, name in enumerate(["<!channel>", "a&b", *(f"c{n}" for n in range(20))])]
    alerts[0].data.value_at_risk = 99
    alerts.append(an_alert("c1", 2))
    for alert in alerts + alerts[:3]:
        site.producer.produce(site.settings.alerts_topic, encode_alert(alert), alert.subject)
    site.producer.flush()
    wait_for(lambda: first.metric("churnwatch_delivery_requests_total", outcome="failed", sink="webhook"), "a failure")
    assert first.stop() == 0

    script = [*[(0, 429, {"Retry-After": "3"})] * 9, (2, 200, {}), (0, 307, {"Location": "/elsewhere"}), (0, 500, {})]
    with receiver(port, script, seen):
        second = site.start("deliver", webhook_secret=SECRET, **urls)

        def taken(path):
            return [payload for where, status, payload, _ in seen if (where, status) == (path, 200)]

        wait_for(lambda: len(taken("/hook")) >= len(alerts) and taken("/slack-secret"), lambda: second.log)
    assert sorted(payload["id"] for payload in taken("/hook")) == sorted(alert.id for alert in alerts)
    assert [payload["data"]["sequence"] for payload in taken("/hook") if payload["subject"] == "c1"] == [1, 2]
    assert {where for where, *_ in seen} == {"/hook", "/slack-secret"}
    last_limited = max(at for _, status, _, at in seen if status == 429)
    assert min(at for where, status, _, at in seen if where == "/hook" and at > last_limited + 0.5) >= last_limited + 3
    digest = taken("/slack-secret")[0]["text"]
    assert "• &lt;!channel&gt;: risk" in digest
    assert "<" not in digest
    assert "slack-secret" not in first.log + second.log


@pytest.fixture
def queue(tmp_path):
    return Queue(connect(tmp_path), "webhook", budget=2, drops_cleared=True)


def deliver(queue, now):
    queue.sent(items := queue.due(now, 100), now)
    return [(alert["subject"], alert["data"]["sequence"]) for alert in (json.loads(item.body) for item in items)]


def test_a_budget_goes_to_the_highest_value_first_and_not_to_those_cleared_meanwhile(queue):
    queue.add([an_alert(name, value=value) for name, value in zip("abcde", (1, 5, 3, 4, 2), strict=True)], 0)
    assert deliver(queue, 0) == [("b", 1), ("d", 1)]
    queue.add([an_alert("b", 2), an_alert("c", 2)], 1)
    assert deliver(queue, 1) == [("b", 2)]
    assert deliver(queue, DAY) == [("e", 1), ("a", 1)]
    assert queue.tidy(DAY) == {"waiting": 0, "sent": 5, "dropped": 2, "parked": 0}


def test_what_keeps_failing_is_parked_until_it_is_asked_for(queue):
    queue.add([an_alert("a")], 0)
    for _ in range(MOST_ATTEMPTS):
        queue.failed(queue.due(0, 1), next_at=0)
    assert (queue.due(0, 1), queue.tidy(0)["parked"], queue.unpark()) == ([], 1, 1)
    assert deliver(queue, 0) == [("a", 1)]


@pytest.mark.parametrize(
    ("header", "seconds"), [("7", 7), ("Sat, 01 Mar 2025 00:01:00 GMT", 60), ("soon", 0), (None, 0), ("9" * 12, 86_400)]
)
def test_retry_after_in_both_of_its_forms(header, seconds):
    assert retry_after(header, parse_iso("2025-03-01")) == seconds * SECOND

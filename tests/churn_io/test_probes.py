import asyncio

import pytest

from churn_core.errors import UserError
from churn_io.probes import Instruments, listen, serving_probes
from churn_io.settings import Settings
from churnwatch.up.processes import free_port
from tests.harness.installation import http_get


def test_the_probes_answer_while_the_callers_event_loop_is_blocked():
    port = free_port()
    metrics = Instruments("test")
    metrics.counter("things_total", "Things.").inc()

    async def block():
        with serving_probes(Settings(), port, metrics.registry, lambda: None, lambda: "stuck"):
            return [http_get(port, path) for path in ("/healthz", "/readyz", "/metrics", "/other")]

    health, readiness, samples, other = asyncio.run(block())
    assert (health, readiness, other[0]) == ((503, "stuck\n"), (503, "stuck\n"), 404)
    assert "test_things_total 1.0" in samples[1]
    assert http_get(port, "/healthz")[0] == 0


def test_a_port_that_is_taken_is_named():
    port = free_port()
    with listen(Settings(), port), pytest.raises(UserError, match=f"Cannot listen on 127.0.0.1:{port}.*--http-port"):
        listen(Settings(), port)

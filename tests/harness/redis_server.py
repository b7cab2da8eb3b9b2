"""A Redis for one test or one run, on loopback."""

from contextlib import contextmanager

from churnwatch.up.processes import running
from tests.harness.tools import tool


@contextmanager
def private_redis(folder, port, *options):
    command = [tool("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", "", *options]
    with running(command, folder / "redis.log") as child:
        child.await_port(port)
        yield child

"""The ordinary Firefox, driven by WebDriver BiDi. Playwright can drive only a build of its own."""

import asyncio
import itertools
import json
import shutil
from contextlib import contextmanager

import aiohttp

from churnwatch.up.processes import free_port, running
from tests.harness.installation import wait_for


def firefox_path():
    return shutil.which("firefox-esr") or shutil.which("firefox")


class FirefoxPage:
    """The few methods that it has are named as Playwright's are."""

    def __init__(self, socket, run):
        self._socket, self._run, self._numbers = socket, run, itertools.count()
        self._call("session.new", capabilities={})
        self._context = self._call("browsingContext.getTree")["contexts"][0]["context"]

    def _call(self, method, **params):
        self._run(self._socket.send_json({"id": next(self._numbers), "method": method, "params": params}))
        reply = self._run(self._socket.receive_json(timeout=60))
        assert reply["type"] == "success", reply
        return reply["result"]

    def set_viewport_size(self, size):
        self._call("browsingContext.setViewport", context=self._context, viewport=size)

    def goto(self, url):
        self._call("browsingContext.navigate", context=self._context, url=url, wait="complete")

    def evaluate(self, function):
        expression, target = f"JSON.stringify(({function})())", {"context": self._context}
        return json.loads(
            self._call("script.evaluate", expression=expression, target=target, awaitPromise=False)["result"]["value"]
        )


@contextmanager
def firefox_page(folder):
    (folder / "user.js").write_text('user_pref("network.dns.disabled", true);')
    command = [
        firefox_path(),
        "--headless",
        "--profile",
        str(folder),
        "--remote-debugging-port",
        str(port := free_port()),
    ]
    with running(command, folder / "firefox.log") as child, asyncio.Runner() as runner:
        wait_for(lambda: "BiDi listening" in child.log.read_text(), child.log.read_text)
        session, socket = runner.run(_connect(port))
        try:
            yield FirefoxPage(socket, runner.run)
        finally:
            runner.run(session.close())


async def _connect(port):
    session = aiohttp.ClientSession()
    return session, await session.ws_connect(f"ws://127.0.0.1:{port}/session")

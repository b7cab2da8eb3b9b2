"""Single-event requests a second through one `receive` process, each answered once a real broker has it.

Run: python -m benchmarks.receive [SECONDS]
"""

import asyncio
import itertools
import json
import sys
import time

import numpy as np

from benchmarks.rig import cpu_seconds, empty_site
from tests.harness.receiving import BEARER, SECRETS, shopify_order, signature

CONNECTIONS = 64
DISTINCT = 2000
MOMENT = "2025-03-01T09:30:00Z"


def request(path: str, number: int) -> bytes:
    if path == "/v1/events":
        body = {"customer_id": f"c{number}", "timestamp": MOMENT, "event_id": number, "amount": 30}
    elif path == "/v1/track":
        order = {"order_id": number, "total": 30, "currency": "EUR", "products": [{"quantity": 2}]}
        body = {"userId": f"c{number}", "messageId": number, "event": "Order Completed", "properties": order}
    else:
        body = shopify_order(1, number, f"c{number}@example.com", line_items=[{"quantity": 1, "title": "t" * 1500}] * 4)
    payload = json.dumps(body).encode()
    headers = BEARER | signature("shopify", payload) | {"Host": "localhost", "Content-Length": len(payload)}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode() + payload


async def load(port: int, requests: list[bytes], seconds: float) -> list[float]:
    """The seconds that each request took. Bare streams leave most of the machine to the server."""
    waits: list[float] = []
    supply = itertools.cycle(requests)
    until = time.monotonic() + seconds

    async def sender() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (began := time.monotonic()) < until:
            writer.write(next(supply))
            if not (answer := await reader.readuntil(b"}")).startswith(b"HTTP/1.1 200"):
                raise RuntimeError(answer)
            waits.append(time.monotonic() - began)
        writer.close()

    await asyncio.gather(*(sender() for _ in range(CONNECTIONS)))
    return waits


def main(seconds: float) -> None:
    with empty_site() as site:
        receive = site.start("receive", **SECRETS).ready()
        print("| Route | Requests a second | For each CPU-second of `receive` | Median | 99th percentile |")
        print("|---|---|---|---|---|")
        for path in ("/v1/events", "/v1/track", "/webhooks/shopify"):
            requests = [request(path, number) for number in range(1, DISTINCT)]
            asyncio.run(load(receive.port, requests, 2))
            used = cpu_seconds(receive.process.pid)
            began = time.monotonic()
            waits = asyncio.run(load(receive.port, requests, seconds))
            used = cpu_seconds(receive.process.pid) - used
            took = time.monotonic() - began
            median, slow = np.percentile(waits, [50, 99]) * 1000
            print(
                f"| `{path}` | {len(waits) / took:,.0f} | {len(waits) / used:,.0f} | {median:.0f} ms | {slow:.0f} ms |"
            )


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 10)

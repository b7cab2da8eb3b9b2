"""A request's body, read within limits, and the error by which any request is refused."""

import asyncio
import zlib
from http import HTTPStatus
from typing import Any

import msgspec
from aiohttp import web

MAX_BODY_BYTES = 4 * 2**20
"""The size of RudderStack's largest batch. The limit applies to a gzip body both before and after unpacking."""
MAX_ITEMS = 10_000
MAX_ARRIVING_BYTES = 128 * 2**20
BODY_SECONDS = 20


class Refused(Exception):
    """The error's text is sent to whoever made the request, so it must hold nothing private."""

    def __init__(self, status: HTTPStatus, text: str) -> None:
        super().__init__(text)
        self.status = status


def unavailable(text: str) -> Refused:
    return Refused(HTTPStatus.SERVICE_UNAVAILABLE, f"{text} Send it again.")


class BodyReader:
    def __init__(self) -> None:
        self._arriving_bytes = 0

    async def read(self, request: web.BaseRequest) -> bytes:
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise _too_large()
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding not in ("identity", "gzip"):
            raise Refused(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "The only Content-Encoding taken is gzip.")
        body = bytearray()
        try:
            # Most bodies have come whole with their headers, and need no timer.
            async with asyncio.timeout(None if request.content.is_eof() else BODY_SECONDS):
                while chunk := await request.content.readany():
                    body += chunk
                    self._arriving_bytes += len(chunk)
                    if len(body) > MAX_BODY_BYTES:
                        raise _too_large()
                    if self._arriving_bytes > MAX_ARRIVING_BYTES:
                        raise unavailable("Too much is arriving at once.")
        except (TimeoutError, ConnectionError, web.RequestPayloadError):
            raise Refused(HTTPStatus.REQUEST_TIMEOUT, f"The whole body did not come in {BODY_SECONDS} s.") from None
        finally:
            self._arriving_bytes -= len(body)
        return _unpacked(bytes(body)) if encoding == "gzip" else bytes(body)


def _unpacked(packed: bytes) -> bytes:
    unpacker = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        body = unpacker.decompress(packed, MAX_BODY_BYTES + 1)
    except zlib.error:
        body = b""
    if len(body) > MAX_BODY_BYTES:
        raise _too_large()
    if not unpacker.eof or unpacker.unused_data:
        raise Refused(HTTPStatus.BAD_REQUEST, "The body is not one whole gzip stream.")
    return body


def _too_large() -> Refused:
    return Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"The body is over the limit of {MAX_BODY_BYTES:,} bytes.")


def parse(body: bytes, shape: Any) -> Any:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Refused(HTTPStatus.BAD_REQUEST, f"The body is not the JSON that this route takes: {error}.") from None


def is_array(body: bytes) -> bool:
    return body.lstrip().startswith(b"[")


def items_of(array: bytes) -> list[bytes]:
    """The items of a JSON array, each still as JSON, so that a fault can be traced to one item."""
    require_few(items := parse(array, list[msgspec.Raw]))
    return list(map(bytes, items))


def require_few(items: list[Any]) -> None:
    if len(items) > MAX_ITEMS:
        raise Refused(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"A request holds at most {MAX_ITEMS:,} events.")

"""Shops' APIs. Each module here defines `API`, which is a subclass of `ShopApi` for every vendor.

An API gives documents in the shape of the vendor's webhooks, so the vendor's one reader decides what they mean.
"""

import asyncio
import hashlib
import time
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, ClassVar, NamedTuple, Self, TypeVar
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from pydantic import SecretStr

from churn_core.errors import UserError
from churn_core.times import DAY, MINUTE, SECOND
from churn_io.clock import wall_clock
from churn_io.probes import is_loopback
from churn_io.settings import Settings, secret_text
from churn_io.sources.vendors import Document, VendorFormat
from stream_app.delivery.retries import retry_after

T = TypeVar("T")

TRIES = 6
FIRST_PAUSE_SECONDS = 0.5
REQUEST_SECONDS = 60
MAX_ANSWER_BYTES = 32 * 2**20


class TryAgain(UserError):
    """A failure that may pass by itself."""


class ApiPage(NamedTuple):
    documents: list[Document]
    next_place: Any = None
    """Where the next page starts, in a form that JSON can hold. It is None after the last page."""
    rows: int = 0
    """How many of the collection's own rows the page had."""


class ApiResponse(NamedTuple):
    body: bytes
    status: int
    headers: Mapping[str, str]


class Shop(AbstractAsyncContextManager[Any]):
    """Where `pull` gets orders from."""

    title: ClassVar[str]
    setting: ClassVar[str]
    """The setting that chooses this kind of shop."""
    steps: ClassVar[list[str]]
    """How the shop's owner makes a read-only key."""
    usual_every: ClassVar[int] = MINUTE
    """The time between rounds, unless PULL_EVERY is set."""
    name: str
    identity: str
    """Says which shop a cursor belongs to. It is stored, so it must hold no secret."""
    limitation = ""
    """A sentence about history that the key may not read, if there is any."""
    caution = ""
    """Any other sentence that the owner should read about what the key brings."""
    tries = TRIES

    @abstractmethod
    async def check(self) -> str:
        """Try each right that the key needs, and say in a sentence what was reached."""

    async def __aexit__(self, *error: object) -> None:
        pass


class ShopApi(Shop):
    reader: ClassVar[VendorFormat]
    order_collections: ClassVar[list[str]] = ["orders"]
    """Each order is in one of these lists, if that reaches back to when it was placed."""
    daily_collections: ClassVar[list[str]] = []
    """Lists that cannot be filtered by the time of a change. They are read with the history, and then once a day."""
    deletes_orders: ClassVar[bool] = False
    """Whether an order can be deleted for good. Its id must then be a number, which `is_deleted` takes."""

    def __init__(self, address: str, key: str = "") -> None:
        """Give `key` where another shop may come to have the same address. Each key's history is then fetched."""
        self.address = address
        self.name = urlsplit(address).netloc
        self.identity = f"{address} {hashlib.sha256(key.encode()).hexdigest()[:12]}" if key else address
        self.clock_behind = 0
        """By how many milliseconds the shop's clock was behind ours at its last answer."""
        self._not_before = 0.0

    async def connect(self, since: int) -> None:
        """Prepare to fetch what has changed since a time. NEVER stands for the whole history."""

    @abstractmethod
    def collections(self, since: int) -> list[str]:
        """The names of the lists that together hold all that has changed since a time."""

    @abstractmethod
    async def page(self, collection: str, since: int, place: Any) -> ApiPage:
        """One page, or the first if `place` is None. No row may be missed because others change between pages."""

    async def is_deleted(self, order_id: int) -> bool:
        """Whether the shop says in so many words that it has no such order."""
        return False

    async def __aenter__(self) -> Self:
        # aiohttp's `trust_env` would also send a login from ~/.netrc.
        by_proxy = self.address.startswith("https:") and not proxy_bypass(urlsplit(self.address).netloc)
        self._session = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(REQUEST_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "churnwatch"},  # Some hosts refuse any that names Python.
            proxy=getproxies().get("https") if by_proxy else None,
        )
        return self

    async def __aexit__(self, *error: object) -> None:
        await self._session.close()

    def pause(self, seconds: float) -> None:
        """Send no request for this long."""
        self._not_before = max(self._not_before, time.monotonic() + seconds)

    async def patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        for failures in range(self.tries - 1):
            with suppress(TryAgain):
                return await attempt()
            self.pause(FIRST_PAUSE_SECONDS * 2**failures)
        return await attempt()

    async def send(self, method: str, url: str, **options: Any) -> ApiResponse:
        """Make one request. No redirect is followed, so a key reaches only the shop's own host.

        No error repeats the shop's answer, which could quote the key.
        """
        await asyncio.sleep(self._not_before - time.monotonic())
        body = bytearray()
        try:
            async with self._session.request(method, url, allow_redirects=False, **options) as response:
                async for block in response.content.iter_any():
                    body += block
                    if len(body) > MAX_ANSWER_BYTES:
                        raise UserError(f"{self.name} gave an answer of over {MAX_ANSWER_BYTES >> 20} MB.")
        except aiohttp.ClientSSLError:
            raise UserError(f"{self.name} has no valid HTTPS certificate, so the key was not sent.") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise TryAgain(f"Cannot reach {self.name} ({type(error).__name__}). Check the address.") from None
        with suppress(ValueError):
            shop_time = parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
            self.clock_behind = max(wall_clock() - int(shop_time * SECOND), 0)
        if self.clock_behind > DAY:
            raise UserError(f"This machine's clock is over a day ahead of that of {self.name}. Set it right.")
        status = response.status
        if status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.REQUEST_TIMEOUT) or status >= 500:
            # Shopify writes its seconds with a fraction, as in 2.0.
            header = response.headers.get("Retry-After", "").partition(".")[0]
            self.pause(retry_after(header, wall_clock()) / SECOND)
            raise TryAgain(f"{self.name} is busy or failing: it answered {status}.")
        if 300 <= status < 400:
            raise UserError(
                f"{self.name} redirects to another address, and a key is sent to no other. Give the address that "
                "the shop itself uses, with or without www."
            )
        return ApiResponse(bytes(body), status, response.headers)

    def decoded(self, answer: ApiResponse, shape: type[T]) -> T:
        if answer.status != HTTPStatus.OK:
            raise UserError(f"{self.name} answered {answer.status}. Check that it is the address of the shop.")
        try:
            # Some of WordPress's plug-ins put a byte order mark before every answer.
            return msgspec.json.decode(answer.body.removeprefix(b"\xef\xbb\xbf"), type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise TryAgain(f"{self.name} did not answer as {self.title} does. Check the address.") from None

    def empty_page(self) -> TryAgain:
        return TryAgain(f"{self.name} gave an empty page, and yet says that it has more.")


def shop_address(given: str, setting: str) -> str:
    """The address with its scheme, and with no slash at the end. An error does not repeat it, as it may hold a key."""
    text = given.strip()
    try:
        parts = urlsplit(text if "://" in text else f"https://{text}")
        host = (parts.hostname or "").encode("idna").decode()
        plain = host and parts.port != 0 and not (set(text) & set("@?#\\ ")) and text.isprintable()
    except ValueError:
        plain = False
    if not plain:
        raise UserError(f"{setting} must be a plain address, such as https://shop.example, with no login or query.")
    if parts.scheme != "https" and not (parts.scheme == "http" and is_loopback(host)):
        raise UserError(f"{setting} must begin with https://, so that the key is not sent in clear.")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def required_key(settings: Settings, name: str) -> str:
    value: SecretStr | str | None = getattr(settings, name)
    key = value.strip() if isinstance(value, str) else secret_text(value)
    if not key:
        raise UserError(f"{name.upper()} is missing. docs/reference/pull.md says how to make a key.")
    if not (key.isascii() and key.isprintable()) or set(key) & set(" :"):
        raise UserError(f"{name.upper()} has a character that no key has. Copy it again.")
    return key

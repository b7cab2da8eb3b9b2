"""A sink turns alerts into the requests for one kind of destination, and says what its replies mean.

To add a CRM, add one file here. `crm.py` says what goes in it.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

from churn_core.alerts.alert import Alert
from churn_core.errors import UserError
from stream_app.delivery.queue import Waiting
from stream_app.delivery.retries import Outcome


@dataclass(frozen=True)
class Request:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    body: bytes | None = None
    method: str = "POST"


class Post(NamedTuple):
    items: Sequence[Waiting]
    request: Request | None
    """None if the destination need not hear of these alerts. They then count as sent."""


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    """The body is read only after a GET, or if the status is 400. It may hold a secret, so it is never logged."""
    retry_after: int = 0


class Notice(NamedTuple):
    """A change in what keeps churnwatch from watching. It is about the installation, and names no customer."""

    source: str
    problems: list[str]
    """Every problem that stands, each with what to do about it."""
    over: list[str]
    """The headlines of the problems that have ended since the last notice."""

    @property
    def text(self) -> str:
        heading = "churnwatch needs attention:" if self.problems else "churnwatch is watching again."
        return "\n".join(
            [heading, *(f"• {each}" for each in self.problems), *(f"• Over: {each}" for each in self.over)]
        )


TEST_TEXT = "This is a test from churnwatch. It is about no customer, and needs no action."

Call = Callable[[Request], Awaitable[Reply]]
SettingName = Callable[[str], str]
"""Gives the setting that holds one of a destination's options, as the user wrote it, for use in messages."""


class Sink:
    name: str
    round_size = 8
    """How many alerts the destination is sent in one round."""
    digest_every = 0
    """If this is set, each round is sent as one digest, and the next round waits for this many milliseconds."""
    per_second = float("inf")
    """The most requests that the destination is sent in a second."""
    needs_profile = False
    """True if an alert can be sent only when `profile_of` finds a profile for its customer."""
    takes_backfill = False
    """True if the destination can be told that an alert is history, so that it does not act on it."""
    prepared = True
    """While this is false, the sender calls `prepare` and sends no alerts."""
    currency: str | None = None
    """The shop's currency, for a destination that is sent amounts as text."""
    url_setting: str
    key_advice = ""
    """What the user should check when the destination refuses the key."""
    test_passed = "The test message was sent, and accepted."

    def profile_of(self, alert: Alert) -> str | None:
        """The address or id by which the destination knows the alert's customer."""
        return None

    async def prepare(self, call: Call) -> Reply | None:
        """Create whatever the destination needs before its first alert. Gives the reply that prevented it, if any."""
        return None

    def posts(self, items: Sequence[Waiting], now: int) -> list[Post]:
        raise NotImplementedError

    async def send(self, request: Request, items: Sequence[Waiting], call: Call) -> Reply | None:
        """Make the request of one post. Gives None if the destination turns out not to know the customer."""
        return await call(request)

    def notice(self, notice: Notice, now: int) -> Request | None:
        """The request that tells the destination whether churnwatch is watching. None if it takes no such notices."""
        return None

    async def test(self, call: Call, source: str, now: int) -> Reply | None:
        """Send a plain test, or only try the key if a message could create a profile. Gives the reply, if any."""
        return await self.prepare(call)

    def outcome_of(self, reply: Reply) -> Outcome:
        return Outcome.of(reply.status)


def checked_url(text: str, setting: str, *, login_allowed: bool) -> str:
    try:
        url = urlsplit(text)
    except ValueError:
        url = urlsplit("")
    if url.scheme not in ("https", "http") or not url.hostname:
        raise UserError(f"{setting} must begin with https:// or http://, and name a host.")
    if (url.username or url.password) and not login_allowed:
        raise UserError(f"{setting} cannot hold a login, as the Authorization header is taken.")
    return text

"""Tries one destination at a person's request. The test names no customer, and bypasses the queue."""

import asyncio
from functools import partial
from secrets import token_hex

import aiohttp

from churn_core.alerts.alert import source_of
from churn_core.errors import UserError
from churn_io.clock import wall_clock
from churn_io.settings import Settings
from stream_app.delivery.destinations import destinations_of, mailboxes_of
from stream_app.delivery.sender import TIMEOUT, call
from stream_app.delivery.sinks import TEST_TEXT
from stream_app.delivery.smtp import MailServer


async def send_test(settings: Settings, name: str) -> str:
    """Says what was tested. Raises UserError if the destination does not take it. No message repeats a URL or a key."""
    if mailbox := next((each for each in mailboxes_of(settings) if each.name == name), None):
        for address in mailbox.addresses:
            await asyncio.to_thread(
                MailServer(settings).send, address, token_hex(16), "A test from churnwatch", TEST_TEXT
            )
        return f"A test mail was sent to {', '.join(mailbox.addresses)}."
    if not (sink := next((each.sink for each in destinations_of(settings) if each.sink.name == name), None)):
        raise UserError(f"There is no destination {name!r}.")
    try:
        async with aiohttp.ClientSession(timeout=TIMEOUT) as session:
            reply = await sink.test(partial(call, session), source_of(settings.group), wall_clock())
    except (aiohttp.ClientError, TimeoutError, ValueError) as error:
        raise UserError(
            f"The destination cannot be reached ({type(error).__name__}). Check {sink.url_setting}."
        ) from None
    if reply is None or 200 <= reply.status < 300:
        return sink.test_passed
    is_temporary = reply.status == 429 or reply.status >= 500
    advice = "Try again in a while." if is_temporary else sink.key_advice or f"Check {sink.url_setting}."
    raise UserError(f"The destination refused the test, with status {reply.status}. {advice}")

"""What each destination is sent."""

import base64
import binascii
import hmac
import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import msgspec

from churn_core.alerts.alert import RAISED, decode_alert
from churn_core.errors import UserError
from churn_core.times import SECOND
from churn_io.settings import Settings
from stream_app.delivery.queue import Waiting

DIGEST_LINES = 20


@dataclass(frozen=True)
class Post:
    items: Sequence[Waiting]
    body: bytes | None
    """None where there is nothing to say about these items."""
    headers: dict[str, str]


class Sink(Protocol):
    name: str
    url: str
    most: int
    """How many alerts it takes in one round."""
    rest: int
    """How long it waits after a round that went well. A sink that waits sends each round as one digest."""

    def posts(self, items: Sequence[Waiting], now: int) -> list[Post]: ...


class Webhook:
    """One CloudEvent a request, signed by the Standard Webhooks scheme."""

    name, most, rest = "webhook", 8, 0

    def __init__(self, url: str, secret: str, content_type: str) -> None:
        self.url, self._content_type = url, content_type
        try:
            self._key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
        except binascii.Error:
            self._key = b""
        if len(self._key) < 24:
            raise UserError("Set CHURNWATCH_WEBHOOK_SECRET to `whsec_` and the output of `openssl rand -base64 32`.")

    def posts(self, items: Sequence[Waiting], now: int) -> list[Post]:
        return [Post([item], item.body, self._headers(item, str(now // SECOND))) for item in items]

    def _headers(self, item: Waiting, timestamp: str) -> dict[str, str]:
        signature = hmac.digest(self._key, f"{item.id}.{timestamp}.".encode() + item.body, "sha256")
        return {
            "content-type": self._content_type,
            "webhook-id": item.id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }


class Slack:
    """One digest of the raises since the last, by value at risk."""

    name, most = "slack", 10_000

    def __init__(self, url: str, every: int) -> None:
        self.url, self.rest = url, every

    def posts(self, items: Sequence[Waiting], now: int) -> list[Post]:
        alerts = [alert.data for item in items if (alert := decode_alert(item.body)).type == RAISED]
        if not alerts:
            return [Post(items, None, {})]
        total = sum(alert.value_at_risk for alert in alerts)
        lines = [f"{len(alerts):,} newly at risk, with {total:,.0f} of spend at stake:"]
        lines += [
            f"• {' '.join(alert.customer_id.split())}: risk {alert.risk:.0%}, "
            f"{alert.value_at_risk:,.0f} at stake. {alert.summary}"
            for alert in alerts[:DIGEST_LINES]
        ]
        lines += [f"…and {len(alerts) - DIGEST_LINES:,} more."] * (len(alerts) > DIGEST_LINES)
        # Slack reads <...> as a mention or a link even with its markup off.
        text = html.escape("\n".join(lines), quote=False)
        message = {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
        return [Post(items, msgspec.json.encode(message), {"content-type": "application/json"})]


def sinks_of(settings: Settings) -> list[Sink]:
    sinks: list[Sink] = []
    if settings.webhook_url:
        secret = settings.webhook_secret.get_secret_value() if settings.webhook_secret else ""
        sinks.append(Webhook(settings.webhook_url.get_secret_value(), secret, settings.webhook_content_type))
    if settings.slack_url:
        sinks.append(Slack(settings.slack_url.get_secret_value(), settings.digest_every))
    if not sinks:
        raise UserError("There is nowhere to deliver to. Set CHURNWATCH_WEBHOOK_URL or CHURNWATCH_SLACK_URL.")
    if wrong := [sink.name for sink in sinks if not sink.url.startswith(("https://", "http://"))]:
        raise UserError(f"CHURNWATCH_{wrong[0].upper()}_URL must begin with https:// or http://.")
    return sinks

"""Slack: one message that lists the raises since the last message, with the highest priority first."""

import html
from collections.abc import Callable, Sequence
from urllib.parse import urlencode

import msgspec

from churn_core.alerts.alert import RAISED, AlertData, decode_alert
from churn_core.events.money import total_in_words
from churn_io.settings import Settings
from stream_app.delivery.queue import Waiting
from stream_app.delivery.routes import Routes
from stream_app.delivery.sinks import TEST_TEXT, Call, Notice, Post, Reply, Request, SettingName, Sink, checked_url

DIGEST_LINES = 20
LONGEST_NAME = 80


class SlackSink(Sink):
    round_size = 10_000

    def __init__(self, name: str, url: str, settings: Settings, routes: Routes, setting_name: SettingName) -> None:
        self.name = name
        self.digest_every = settings.digest_every
        self.currency = settings.currency
        self._console_url = settings.console_url
        self.url_setting = setting_name("slack_url")
        self._url = checked_url(url, self.url_setting, login_allowed=True)
        self._routes = routes

    def posts(self, items: Sequence[Waiting], now: int) -> list[Post]:
        alerts = [decode_alert(item.body) for item in items]
        raises = [alert.data for alert in alerts if alert.type == RAISED]
        clears = [alert.data for alert in alerts if alert.type != RAISED and self._routes.wants(alert)]
        at_stake = self._money(sum(each.value_at_risk for each in raises))
        lines = _section(
            f"{len(raises):,} newly at risk, with {at_stake} of spend at stake:",
            raises,
            lambda each: f"{self._who(each)}: risk {each.risk:.0%}, {self._money(each.value_at_risk)} at stake.",
        )
        lines += _section(f"{len(clears):,} cleared:", clears, lambda each: f"{self._who(each)}:")
        if raises and self._console_url:
            lines.append(f"<{self._console_url}/|Open the worklist>")
        return [Post(items, self._message("\n".join(lines)) if lines else None)]

    def _money(self, amount: float) -> str:
        return _as_text(total_in_words(amount, self.currency))

    def _who(self, data: AlertData) -> str:
        name, contact, phone, owner = (
            _as_text(" ".join((text or "").split())[:LONGEST_NAME])
            for text in (data.name, data.email or data.customer_id, data.phone, data.owner)
        )
        title, *more = filter(None, (name, contact, phone))
        if self._console_url:
            title = f"<{self._console_url}/customer?{urlencode({'id': data.customer_id})}|{title}>"
        return title + (f" ({', '.join(more)})" if more else "") + (f", owner {owner}" if owner else "")

    def notice(self, notice: Notice, now: int) -> Request:
        return self._message(_as_text(notice.text))

    async def test(self, call: Call, source: str, now: int) -> Reply:
        return await call(self._message(TEST_TEXT))

    def _message(self, text: str) -> Request:
        message = {"text": text, "mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
        return Request(self._url, {"content-type": "application/json"}, msgspec.json.encode(message))


def _as_text(text: str) -> str:
    """Slack reads <...> as a mention or a link even with its markup off."""
    return html.escape(text, quote=False)


def _section(heading: str, alerts: list[AlertData], opening: Callable[[AlertData], str]) -> list[str]:
    lines = [f"• {opening(each)} {_as_text(each.summary)}" for each in alerts[:DIGEST_LINES]]
    more = [f"…and {len(alerts) - DIGEST_LINES:,} more."] if len(alerts) > DIGEST_LINES else []
    return [heading, *lines, *more] if lines else []

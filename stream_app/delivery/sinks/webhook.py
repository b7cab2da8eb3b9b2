"""A webhook: one CloudEvent in each request, with a Standard Webhooks signature, an auth header, or both."""

import base64
import hmac
import re
import uuid
from collections.abc import Sequence

import msgspec

from churn_core.errors import UserError
from churn_core.times import SECOND, format_iso
from stream_app.delivery.queue import Waiting
from stream_app.delivery.retries import Outcome
from stream_app.delivery.sinks import TEST_TEXT, Call, Notice, Post, Reply, Request, SettingName, Sink, checked_url

NOTICE_TYPE = "churnwatch.watching.changed"
TEST_TYPE = "churnwatch.test"

_HEADER = re.compile(
    r"(?!(?:host|content-[a-z]+|webhook-(?:id|timestamp|signature)):)([\w-]+): *([!-~][ -~]*)", re.I | re.A
)


class WebhookSink(Sink):
    def __init__(
        self,
        name: str,
        url: str,
        setting_name: SettingName,
        *,
        secret: str,
        auth_header: str,
        content_type: str,
        notices: bool,
    ) -> None:
        self.name = name
        self._notices = notices
        self.url_setting = setting_name("webhook_url")
        self._url = checked_url(
            url, self.url_setting, login_allowed=not auth_header.lower().startswith("authorization:")
        )
        self._headers = {"content-type": content_type}
        secret_setting = setting_name("webhook_secret")
        header_setting = setting_name("webhook_auth_header")
        if auth_header:
            if not (header := _HEADER.fullmatch(auth_header)):
                raise UserError(f"{header_setting} must be a whole header, such as `Authorization: Bearer TOKEN`.")
            self._headers[header[1]] = header[2]
            self.key_advice = f"Check {header_setting}."
        try:
            self._key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
        except ValueError:
            self._key = b""
        if len(self._key) < 24 and (secret or not auth_header):
            other = "" if secret else f" Or set {header_setting}, if the receiver checks a header instead."
            raise UserError(f"Set {secret_setting} to `whsec_` and the output of `openssl rand -base64 32`.{other}")

    def posts(self, items: Sequence[Waiting], now: int) -> list[Post]:
        return [Post([item], self._request(item.id, item.body, now)) for item in items]

    def notice(self, notice: Notice, now: int) -> Request | None:
        data = {"watching": not notice.problems, "problems": notice.problems, "over": notice.over}
        return self._event(notice.source, NOTICE_TYPE, data, now) if self._notices else None

    async def test(self, call: Call, source: str, now: int) -> Reply:
        return await call(self._event(source, TEST_TYPE, {"test": True, "summary": TEST_TEXT}, now))

    def _event(self, source: str, kind: str, data: object, now: int) -> Request:
        """A CloudEvent that is about no customer, and so has no `subject`."""
        identity = str(uuid.uuid4())
        event = {
            "specversion": "1.0",
            "id": identity,
            "source": source,
            "type": kind,
            "time": format_iso(now),
            "datacontenttype": "application/json",
            "data": data,
        }
        return self._request(identity, msgspec.json.encode(event), now)

    def _request(self, identity: str, body: bytes, now: int) -> Request:
        timestamp = str(now // SECOND)
        headers = self._headers | {"webhook-id": identity, "webhook-timestamp": timestamp}
        if self._key:
            signature = hmac.digest(self._key, f"{identity}.{timestamp}.".encode() + body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return Request(self._url, headers, body)

    def outcome_of(self, reply: Reply) -> Outcome:
        # A 403 is not taken for a wrong key, because a firewall may send it about the content of one alert.
        return Outcome.DENIED if self.key_advice and reply.status == 401 else super().outcome_of(reply)

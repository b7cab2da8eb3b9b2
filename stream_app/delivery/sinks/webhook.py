"""A webhook: one CloudEvent in each request, with a Standard Webhooks signature, an auth header, or both."""

import base64
import hmac
import re
from collections.abc import Sequence

from churn_core.errors import UserError
from churn_core.times import SECOND
from stream_app.delivery.queue import Waiting
from stream_app.delivery.retries import Outcome
from stream_app.delivery.sinks import Post, Reply, Request, SettingName, Sink, checked_url

_HEADER = re.compile(
    r"(?!(?:host|content-[a-z]+|webhook-(?:id|timestamp|signature)):)([\w-]+): *([!-~][ -~]*)", re.I | re.A
)


class WebhookSink(Sink):
    def __init__(
        self, name: str, url: str, setting_name: SettingName, *, secret: str, auth_header: str, content_type: str
    ) -> None:
        self.name = name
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
        return [Post([item], self._request(item, str(now // SECOND))) for item in items]

    def _request(self, item: Waiting, timestamp: str) -> Request:
        headers = self._headers | {"webhook-id": item.id, "webhook-timestamp": timestamp}
        if self._key:
            signature = hmac.digest(self._key, f"{item.id}.{timestamp}.".encode() + item.body, "sha256")
            headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
        return Request(self._url, headers, item.body)

    def outcome_of(self, reply: Reply) -> Outcome:
        # A 403 is not taken for a wrong key, because a firewall may send it about the content of one alert.
        return Outcome.DENIED if self.key_advice and reply.status == 401 else super().outcome_of(reply)

"""The secret of each route, and the check of the token."""

import base64
import hashlib
import hmac
from http import HTTPStatus
from typing import NamedTuple

from churn_core.errors import UserError
from churn_io.settings import PREFIX, Settings, secret_text
from churn_io.sources.vendors import vendors
from stream_app.receive.bodies import Refused


class Secrets(NamedTuple):
    token: str
    """Empty if RECEIVE_TOKEN is not set."""
    of_vendors: dict[str, str]


def secrets_of(settings: Settings) -> Secrets:
    names = {vendor: f"{vendor}_secret" for vendor in vendors()}
    given = {vendor: text for vendor, name in names.items() if (text := secret_text(getattr(settings, name)))}
    with_webhooks = [name for name, vendor in vendors().items() if vendor.webhook]
    if stray := [names[vendor] for vendor in given if vendor not in with_webhooks]:
        raise UserError(f"{PREFIX}{stray[0].upper()} is set, but that vendor has no signed webhooks. Unset it.")
    secrets = Secrets(secret_text(settings.receive_token), given)
    if not (secrets.token or secrets.of_vendors):
        choices = ", ".join(PREFIX + name.upper() for name in ("receive_token", *map(names.__getitem__, with_webhooks)))
        raise UserError(f"A route with no secret is off, so there is nothing to serve. Set one of {choices}.")
    return secrets


def token_in(authorization: str) -> str:
    """A bearer token, or the user name of a basic login, which is where Segment's libraries put the write key."""
    scheme, _, given = authorization.partition(" ")
    if scheme.lower() != "basic":
        return given.strip() if scheme.lower() == "bearer" else ""
    try:
        return base64.b64decode(given).decode().removesuffix(":")
    except ValueError:
        return ""


def require_token(given: str, token: str) -> None:
    # Comparing digests, which all have one length, keeps the time taken from revealing the token's length.
    if not hmac.compare_digest(_digest(given), _digest(token)):
        raise Refused(HTTPStatus.UNAUTHORIZED, "Give RECEIVE_TOKEN as the bearer token or the write key.")


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()

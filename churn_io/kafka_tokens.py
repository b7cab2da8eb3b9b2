"""Tokens for SASL OAUTHBEARER: from an OAuth server by client credentials, or signed for Amazon MSK."""

import asyncio
import ssl
import time
from abc import abstractmethod
from base64 import b64encode
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from churn_core.errors import UserError
from churn_io.settings import Settings

TIMEOUT_SECONDS = 10


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 60.0


class _NoToken(Exception):
    """Its text holds no secret."""


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: Settings) -> None:
        self._settings, self._token, self._renew_at = settings, "", 0.0
        self.trouble = ""
        """Why the last attempt gave no token. The Kafka client only logs that."""

    async def token(self) -> str:
        if time.time() >= self._renew_at:
            try:
                grant = await self._fetch()
            except _NoToken as error:
                self.trouble = str(error)
                # The client tries again after this error, so an outage of the issuer is waited out.
                raise KafkaConnectionError(self.trouble) from None
            # A broker may end a connection when its token expires, so none starts with an old one.
            self._token, self._renew_at, self.trouble = grant.access_token, time.time() + grant.expires_in / 2, ""
        return self._token

    def extensions(self) -> dict[str, str]:
        return self._settings.kafka_sasl_extensions

    @abstractmethod
    async def _fetch(self) -> _Grant: ...


class ClientCredentials(Tokens):
    """RFC 6749, section 4.4."""

    async def _fetch(self) -> _Grant:
        import aiohttp

        settings, trusted = self._settings, ssl.create_default_context()
        if settings.kafka_ca_file:
            trusted.load_verify_locations(settings.kafka_ca_file)
        secret = settings.kafka_password.get_secret_value() if settings.kafka_password else ""
        login = b64encode(f"{quote_plus(settings.kafka_username or '')}:{quote_plus(secret)}".encode()).decode()
        scope = {"scope": settings.kafka_token_scope} if settings.kafka_token_scope else {}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as session,
                session.post(
                    settings.kafka_token_url or "",
                    data={"grant_type": "client_credentials", **scope},
                    headers={"Authorization": f"Basic {login}", "Accept": "application/json"},
                    ssl=trusted,
                    allow_redirects=False,
                ) as response,
            ):
                if response.status != 200:
                    raise _NoToken(
                        f"KAFKA_TOKEN_URL answered {response.status}. "
                        "Check it, KAFKA_USERNAME, KAFKA_PASSWORD and KAFKA_TOKEN_SCOPE."
                    )
                return msgspec.json.decode(await response.read(), type=_Grant, strict=False)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _NoToken(f"KAFKA_TOKEN_URL cannot be reached ({type(error).__name__}).") from None
        except msgspec.DecodeError:
            raise _NoToken("KAFKA_TOKEN_URL did not answer with an access_token in JSON.") from None


class MskIam(Tokens):
    """Signed with the credentials that the AWS SDK finds."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        try:
            from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token
        except ImportError:
            raise UserError("KAFKA_AWS_REGION needs the `msk` extra. In the checkout: pip install '.[msk]'") from None
        self._sign = generate_auth_token

    async def _fetch(self) -> _Grant:
        try:
            token, _ = await asyncio.to_thread(self._sign, self._settings.kafka_aws_region)
        except Exception as error:
            raise _NoToken(f"No token could be signed ({type(error).__name__}). Check the AWS credentials.") from None
        # It claims 15 minutes, but ends with the temporary credentials that signed it.
        return _Grant(token)


_PROVIDERS: dict[int, Tokens] = {}


def tokens_for(settings: Settings) -> Tokens:
    """One for all the clients that share these settings, so that they share a token."""
    # A provider keeps its settings alive, so their id is never used again.
    if id(settings) not in _PROVIDERS:
        _PROVIDERS[id(settings)] = (MskIam if settings.kafka_aws_region else ClientCredentials)(settings)
    return _PROVIDERS[id(settings)]

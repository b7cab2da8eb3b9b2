"""Who may see the console: anyone on this machine, or else only those with the token."""

import hmac
import ipaddress
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse, RedirectResponse

COOKIE = "churnwatch_token"
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Guard:
    def __init__(self, token: str | None) -> None:
        self._token = token

    async def __call__(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        response = self._intercept(request) or await answer(request)
        response.headers.update(HEADERS)
        return response

    def _intercept(self, request: Request) -> Response | None:
        if request.scope["path"] == "/healthz":
            return None
        if self._token is None:
            # A web page could point its own name at 127.0.0.1, and read the list through a visitor's browser.
            local = is_loopback(request.url.hostname or "")
            return None if local else PlainTextResponse("Open the console as localhost, or give it a token.", 403)
        if self._matches(request.query_params.get("token")):
            response = RedirectResponse("/", 303)
            response.set_cookie(
                COOKIE, self._token, httponly=True, samesite="lax", secure=request.url.scheme == "https"
            )
            return response
        if self._matches(request.cookies.get(COOKIE)) or self._matches(
            request.headers.get("authorization", "").removeprefix("Bearer ")
        ):
            return None
        return PlainTextResponse(
            "Open /?token=TOKEN, or send it as a bearer token.", 401, {"WWW-Authenticate": "Bearer"}
        )

    def _matches(self, offered: str | None) -> bool:
        return hmac.compare_digest((offered or "").encode(), (self._token or "").encode())

"""Who may use the console: anyone on this machine, or else only those with a token.

A browser sends a cookie to every port of its host, and so to any other server there. A sign-in therefore gets a random
path, such as `/~Zk3q`, and its cookie is sent only for addresses under that path, which no other server knows.
sign_in.js keeps the path in the browser's storage, which each port has to itself, and out of the address bar.
"""

import base64
import hashlib
import hmac
import re
import secrets
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from importlib import resources
from urllib.parse import parse_qs, quote, unquote, unquote_plus, urlsplit

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from churn_core.times import DAY, SECOND
from churn_io.clock import wall_clock
from churn_io.probes import is_loopback

COOKIE = "churnwatch_sign_in"
SIGN_IN_LASTS = 30 * DAY
SIGN_IN_PATH = re.compile(r"/~[0-9a-f]{32}(?=/)")
SCRIPT = (resources.files(__package__) / "templates" / "sign_in.js").read_text(encoding="utf-8")
"""Every page has this in its head, and would wait for it if it were a request of its own."""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
HEADERS = {
    "Content-Security-Policy": f"default-src 'none'; style-src 'self'; script-src 'self' 'sha256-{_SCRIPT_HASH}'; "
    "img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    # With no referrer at all, a browser would hide the origin of our own forms too.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
OPEN_PATHS = ("/healthz", "/readyz", "/console.css")
MOST_FORM_BYTES = 4096

IS_TEAM = ContextVar("is_team", default=False)
"""Whether the request that is being answered came with the team's token, which does not open the settings."""

Refuse = Callable[[Request, int, str], Response]


def is_cross_site(request: Request) -> bool:
    """Whether a browser says that another site's page made this request. A program sends neither header."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    origin = request.headers.get("origin")
    hosts = request.headers.get("host"), request.headers.get("x-forwarded-host")
    return origin is not None and (urlsplit(origin).netloc or "null") not in hosts


class Guard:
    def __init__(self, token: str | None, team_token: str, refuse: Refuse) -> None:
        self._tokens = [each for each in (token, team_token) if each]
        self._team_token = team_token
        self._refuse = refuse
        self._ended = set[str]()
        """The paths of the sign-ins that have been ended. Their browsers have dropped the cookies too."""

    async def __call__(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        sign_in = _sign_in_path(request.scope["path"])
        request.scope["path"] = request.scope["path"].removeprefix(sign_in)
        if not (response := await self._intercept(request, sign_in)):
            response = await answer(request)
            if "location" in response.headers:
                response.headers["location"] = sign_in + response.headers["location"]
        response.headers.update(HEADERS)
        return response

    async def _intercept(self, request: Request, sign_in: str) -> Response | None:
        if request.scope["path"] in OPEN_PATHS:
            return None
        if request.method not in ("GET", "HEAD") and is_cross_site(request):
            return self._refuse(request, 403, "That came from another site's page, so nothing was changed.")
        if not self._tokens:
            # A web page could point its own name at 127.0.0.1, and read the list through a visitor's browser.
            local = is_loopback(request.url.hostname or "")
            return None if local else self._refuse(request, 403, "Open the console as localhost, or give it a token.")
        typed = await _typed_token(request) if (request.method, request.scope["path"]) == ("POST", "/sign-in") else []
        if token := self._token_among(typed):
            return _signed_in(request, token, "/" + request.query_params.get("to", "").lstrip("/"))
        # A token that is pasted into an address keeps its plus signs, but a program writes a space as a plus. It may
        # also hold an ampersand, or be followed by other parameters. Try each reading.
        query = request.scope["query_string"].decode(errors="replace")
        path = quote(request.scope["path"])
        pasted = re.search(r"(?:^|&)token=(([^&]*).*)", query)
        readings = [unquote(pasted[1]), unquote(pasted[2]), unquote_plus(pasted[2])] if pasted else []
        if pasted and (token := self._token_among([each.strip() for each in readings])):
            rest = query[: pasted.start()] + query[pasted.end(1 if _same(readings[0], token) else 2) :]
            return _signed_in(request, token, f"{path}?{rest.lstrip('&')}")
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if token := self._token_among([bearer]) or self._signed_in_with(request, sign_in):
            IS_TEAM.set(token == self._team_token)
            if IS_TEAM.get() and (path.startswith("/setup") or (request.method, path) == ("POST", "/team")):
                return self._refuse(request, 403, "The team's token does not open the settings.")
            return self._sign_out(sign_in) if (request.method, path) == ("POST", "/sign-out") else None
        # The pages' links and forms have plain addresses. The page that one was on says whose it is.
        theirs = _sign_in_path(urlsplit(request.headers.get("referer", "")).path)
        if theirs and not (sign_in or pasted or typed):
            return RedirectResponse(f"{theirs}{path}?{query}".removesuffix("?"), 307)
        advice = "Enter the console's token, or your team's. A program sends it as a bearer token."
        if typed or pasted or bearer:
            advice = f"That token is not right. {advice}"
        elif request.method == "POST" and sign_in:
            advice = "Your sign-in has ended, so that was not saved. Sign in, and save it again."
        refusal = self._refuse(request, 401, advice)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    def _token_among(self, offered: list[str]) -> str | None:
        return next((token for token in self._tokens for each in offered if _same(each, token.strip())), None)

    def _signed_in_with(self, request: Request, sign_in: str) -> str | None:
        """The token that signed the request's cookie, if that sign-in still lasts."""
        found = re.fullmatch(r"([0-9]{1,16})\.\w+", request.cookies.get(COOKIE, ""))
        if not found or int(found[1]) <= wall_clock() or sign_in in self._ended:
            return None
        return next((token for token in self._tokens if _same(found[0], _cookie(token, sign_in, int(found[1])))), None)

    def _sign_out(self, sign_in: str) -> Response:
        self._ended.add(sign_in)
        response = RedirectResponse(f"{sign_in}/", 303)
        response.delete_cookie(COOKIE, sign_in)
        return response


async def _typed_token(request: Request) -> list[str]:
    """The token in the sign-in form. The form is posted, so that the token is in no proxy's log of addresses."""
    length = request.headers.get("content-length", "")
    body = await request.body() if length.isdecimal() and int(length) <= MOST_FORM_BYTES else b""
    return [each.strip() for each in parse_qs(body.decode(errors="replace")).get("token", [])]


def _signed_in(request: Request, token: str, page: str) -> Response:
    sign_in = f"/~{secrets.token_hex(16)}"
    response = RedirectResponse(sign_in + page.removesuffix("?"), 303)
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    cookie = _cookie(token, sign_in, wall_clock() + SIGN_IN_LASTS)
    response.set_cookie(
        COOKIE, cookie, SIGN_IN_LASTS // SECOND, path=sign_in, httponly=True, samesite="lax", secure=secure
    )
    return response


def _cookie(token: str, sign_in: str, ends_at: int) -> str:
    return f"{ends_at}.{hmac.new(token.encode(), f'{sign_in} {ends_at}'.encode(), 'sha256').hexdigest()}"


def _sign_in_path(path: str) -> str:
    found = SIGN_IN_PATH.match(path)
    return found[0] if found else ""


def _same(offered: str, expected: str) -> bool:
    return hmac.compare_digest(offered.encode(), expected.encode())

"""The console's server."""

import logging
import secrets
import sys
from functools import partial
from importlib.metadata import version

import pyarrow as pa
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from redis.exceptions import RedisError
from starlette.exceptions import HTTPException

from churn_core.cohorts import UnknownField
from churn_core.errors import UserError
from churn_io.missing_rights import missing_right
from churn_io.probes import is_loopback, listen
from churn_io.process import tune_memory_for_a_table
from churn_io.settings import Settings, secret_text
from churn_io.table.live import Loading
from churn_io.table.lookup import UnknownCustomer
from churnwatch.console.actions import BadRequest
from churnwatch.console.api import add_api
from churnwatch.console.pages import _templates, pages, refuse
from churnwatch.console.setup.pages import Setup, runs_under_up
from churnwatch.console.sign_in import Guard
from churnwatch.console.views import Views

logger = logging.getLogger(__name__)

DEFAULT_PORT = 9466
SHORTEST_TOKEN = 16


def _explain(views: Views, request: Request, error: Exception) -> Response:
    match error:
        case RequestValidationError():
            problem = error.errors()[0]
            status = 422
            message = f"The address has a bad `{problem['loc'][-1]}`. {problem['msg']}."
        case HTTPException():
            status = error.status_code
            message = "There is no such page." if status == 404 else error.detail
        case UserError():
            is_unknown = isinstance(error, UnknownCustomer | UnknownField)
            status = 404 if is_unknown else 400 if isinstance(error, BadRequest) else 503
            message = str(error)
        case _:
            return refuse(request, 503, str(missing_right(error) or "Redis cannot be reached just now."))
    try:
        response = refuse(request, status, message, views.overview())
    except (UserError, RedisError):
        response = refuse(request, status, message)
    if isinstance(error, Loading) and request.method == "GET":
        response.headers.update({"Refresh": "2", "Retry-After": "2"})
    return response


def make_app(views: Views, token: str | None, setup: Setup | None = None) -> FastAPI:
    # FastAPI's own documentation pages load from a CDN, so only the OpenAPI document is served.
    app = FastAPI(title="churnwatch", version=version("churnwatch"), docs_url=None, redoc_url=None)
    _templates.globals["setup"] = setup
    if setup:
        setup.add_to(app)
    # The middleware that is added last is the first to see a request, so the guard covers the set-up too.
    app.middleware("http")(Guard(token, views.team_token, refuse))
    add_api(app, views)
    app.include_router(pages(views))
    for kind in (UserError, RedisError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, partial(_explain, views))
    return app


def _token_of(settings: Settings, *, new_token: bool) -> str | None:
    token = settings.console_token.get_secret_value() if settings.console_token else None
    if token is None and not new_token and not is_loopback(settings.http_host):
        raise UserError(
            f"The console shows customers' data, so on {settings.http_host} it needs CHURNWATCH_CONSOLE_TOKEN or "
            "--new-token."
        )
    team_token = secret_text(settings.console_team_token)
    if team_token and (team_token == (token or "").strip() or not (token or new_token)):
        raise UserError("CHURNWATCH_CONSOLE_TEAM_TOKEN needs a CHURNWATCH_CONSOLE_TOKEN, and must differ from it.")
    for name, each in (("CHURNWATCH_CONSOLE_TOKEN", token), ("CHURNWATCH_CONSOLE_TEAM_TOKEN", team_token)):
        if each and len(each) < SHORTEST_TOKEN:
            raise UserError(f"{name} needs at least {SHORTEST_TOKEN} characters.")
    return token


def serve(settings: Settings, *, new_token: bool) -> None:
    token = _token_of(settings, new_token=new_token)
    made = secrets.token_urlsafe(24) if new_token and not token else None
    views = Views(settings)
    app = make_app(views, token or made, Setup(settings, views) if runs_under_up(settings) else None)
    pa.set_memory_pool(pa.system_memory_pool())
    tune_memory_for_a_table()
    views.start()
    # A request gives up the interpreter at each array operation, and must soon get it back from the table's thread.
    sys.setswitchinterval(0.0002)
    listener = listen(settings, DEFAULT_PORT)
    host = settings.http_host
    port = listener.getsockname()[1]
    logger.info(
        "The console is at http://%s:%d/%s",
        host.replace("0.0.0.0", "127.0.0.1"),
        port,
        f"?token={made}" if made else "",
    )
    uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5)).run([listener])

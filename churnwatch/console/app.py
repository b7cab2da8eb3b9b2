"""The console's routes."""

import logging
import secrets
import socket
from importlib.metadata import version
from typing import Annotated, Any, Literal

import msgspec
import uvicorn
from fastapi import Depends, FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, StreamingResponse
from jinja2 import PackageLoader
from pydantic import BeforeValidator, Field
from redis.exceptions import RedisError

from churn_core.errors import UserError
from churn_core.explain.detail import CustomerDetail
from churn_core.times import format_iso
from churn_io.monitor.listing import Filters
from churn_io.monitor.lookup import UnknownCustomer
from churn_io.probes import cannot_listen
from churn_io.settings import Settings
from churnwatch.console.access import Guard, is_loopback
from churnwatch.console.views import ModelReport, Overview, Page, Views
from churnwatch.report.charts import outcomes_chart, survival_chart, timeline_chart
from churnwatch.report.templating import templates
from churnwatch.schemas import schema_of

log = logging.getLogger(__name__)

DEFAULT_PORT = 9466
SHORTEST_TOKEN = 16

# A form sends its empty fields too.
Number = Annotated[Annotated[float, Field(ge=0, le=1e15)] | None, BeforeValidator(lambda value: value or None), Query()]
PageNumber = Annotated[int, Query(ge=1, le=1000)]
CustomerId = Annotated[str, Query(alias="id", max_length=1000)]


def _filters(
    q: Annotated[str, Query(max_length=256, description="Part of a customer id.")] = "",
    min_value: Number = None,
    min_risk: Number = None,
    max_days: Number = None,
    alerted: Literal["", "yes", "no"] = "",
) -> Filters:
    return Filters(q, min_value or 0, min_risk or 0, None if max_days is None else int(max_days), alerted)


Filtered = Annotated[Filters, Depends(_filters)]


def _add_api(app: FastAPI, views: Views) -> None:
    def route(path: str, kind: Any) -> Any:
        return app.get(f"/api/{path}", responses={200: {"content": {"application/json": {"schema": schema_of(kind)}}}})

    def json(value: Any) -> Response:
        return Response(msgspec.json.encode(value), media_type="application/json")

    def overview() -> Response:
        return json(views.overview())

    def at_risk(filters: Filtered, page: PageNumber = 1) -> Response:
        return json(views.page(filters, page))

    def customer(customer_id: CustomerId) -> Response:
        return json(views.customer(customer_id))

    def model() -> Response:
        return json(views.model())

    for handler, kind in ((overview, Overview), (at_risk, Page), (customer, CustomerDetail), (model, ModelReport)):
        route(handler.__name__.replace("_", "-"), kind)(handler)

    @app.get("/api/at-risk.csv", response_class=StreamingResponse)
    def at_risk_csv(filters: Filtered) -> Response:
        attachment = {"Content-Disposition": 'attachment; filename="at-risk.csv"'}
        return StreamingResponse(views.export(filters), media_type="text/csv", headers=attachment)


def _add_pages(app: FastAPI, views: Views) -> None:
    pages = templates(PackageLoader("churnwatch.console"))
    pages.filters["iso"] = format_iso

    def render(name: str, status: int = 200, **values: Any) -> Response:
        return HTMLResponse(pages.get_template(f"{name}.html").render(values, section=name), status)

    @app.get("/", include_in_schema=False)
    def at_risk(request: Request, filters: Filtered, page: PageNumber = 1) -> Response:
        query = request.url.remove_query_params("page").query
        return render("list", overview=views.overview(), page=views.page(filters, page), filters=filters, query=query)

    @app.get("/customer", include_in_schema=False)
    def customer(customer_id: CustomerId) -> Response:
        detail, overview = views.customer(customer_id), views.overview()
        charts = [timeline_chart(detail, overview.threshold or 0)] if detail.risk_history else []
        charts += [survival_chart(detail)] if detail.survival else []
        return render("customer", overview=overview, detail=detail, charts=charts)

    @app.get("/model", include_in_schema=False)
    def model() -> Response:
        report = views.model()
        chart = outcomes_chart(report.outcomes) if report.outcomes and report.outcomes.calibration else None
        return render("model", overview=views.overview(), report=report, chart=chart)

    @app.get("/console.css", include_in_schema=False)
    def style() -> Response:
        return Response(pages.get_template("console.css").render(), media_type="text/css")

    @app.get("/healthz", include_in_schema=False)
    def health() -> Response:
        return Response("ok\n", media_type="text/plain")

    def trouble(request: Request, error: Exception) -> Response:
        status = 404 if isinstance(error, UnknownCustomer) else 503
        message = str(error) if isinstance(error, UserError) else "Redis cannot be reached just now."
        if request.url.path.startswith("/api/"):
            return JSONResponse({"detail": message}, status)
        return render("trouble", status, overview=None, message=message)

    app.add_exception_handler(UserError, trouble)
    app.add_exception_handler(RedisError, trouble)


def serve(settings: Settings, *, new_token: bool) -> None:
    host, port = settings.http_host, DEFAULT_PORT if settings.http_port is None else settings.http_port
    token = settings.console_token.get_secret_value() if settings.console_token else None
    if token is None and not new_token and not is_loopback(host):
        raise UserError(
            f"The console shows customers' data, so on {host} it needs CHURNWATCH_CONSOLE_TOKEN or --new-token."
        )
    if token and len(token) < SHORTEST_TOKEN:
        raise UserError(f"CHURNWATCH_CONSOLE_TOKEN needs at least {SHORTEST_TOKEN} characters.")
    made = secrets.token_urlsafe(24) if new_token and not token else None

    # FastAPI's own documentation pages load from a CDN, so only the OpenAPI document is served.
    app, views = (
        FastAPI(title="churnwatch", version=version("churnwatch"), docs_url=None, redoc_url=None),
        Views(settings),
    )
    app.middleware("http")(Guard(token or made))
    _add_api(app, views)
    _add_pages(app, views)
    views.warm_up()
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise cannot_listen(host, port, error) from None
    log.info(
        "The console is at http://%s:%d/%s", host.replace("0.0.0.0", "127.0.0.1"), port, f"?token={made}" * bool(made)
    )
    uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5)).run([listener])

"""The console's pages."""

from collections.abc import Callable
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import parse_qs, urlencode

import msgspec
from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from jinja2 import PackageLoader

from churn_core.times import days_in_words, format_iso
from churn_io.customers.worklist import NO_OWNER, Filters
from churnwatch.console.actions import MOST_CUSTOMERS, BadRequest, Work
from churnwatch.console.requests import Body, CustomerId, PageNumber, filters_with
from churnwatch.console.views import PAGE_ROWS, Overview, Views
from churnwatch.report.charts import outcomes_chart, stage_charts, survival_chart, templates, timeline_chart
from churnwatch.terminal_views import history_of, risk_in_words

Filtered = Annotated[Filters, filters_with("open")]

_templates = templates(PackageLoader("churnwatch.console"))
_templates.filters |= {"iso": format_iso, "days": days_in_words}
_templates.globals |= {"NO_OWNER": NO_OWNER, "PAGE_ROWS": PAGE_ROWS, "MOST_CUSTOMERS": MOST_CUSTOMERS}
_NOT_CARRIED = ("page", "done", "count")


def _render(name: str, status: int = 200, **values: Any) -> Response:
    return HTMLResponse(_templates.get_template(f"{name}.html").render(values, section=name), status)


def refuse(request: Request, status: int, message: str, overview: Overview | None = None) -> Response:
    """An error response: JSON for a program, and for a person a page with a way back."""
    if request.url.path.startswith("/api/") and "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": message}, status)
    return _render("trouble", status, overview=overview, title=HTTPStatus(status).phrase, message=message, code=status)


def _query(request: Request, **changes: object) -> str:
    """The request's own query, with some changes."""
    kept = {name: value for name, value in request.query_params.items() if value and name not in _NOT_CARRIED}
    return urlencode({name: value for name, value in (kept | changes).items() if value != ""})


def _done(request: Request) -> tuple[str, int] | None:
    """The action that led to this page, and how many customers it was for."""
    count = request.query_params.get("count", "")
    return (request.query_params.get("done", ""), int(count)) if count.isdecimal() and len(count) < 9 else None


def _work_in(body: bytes, everyone: Callable[[], list[str]] = list) -> Work:
    form = parse_qs(body.decode(errors="replace"))
    ids = form.pop("id", [])
    if form.pop("everyone", None):
        ids = everyone()
    if not 0 < len(ids) <= MOST_CUSTOMERS:
        raise BadRequest(f"Nothing was changed. Tick at least one customer, and at most {MOST_CUSTOMERS:,}.")
    try:
        return msgspec.convert(
            {name: values[0] for name, values in form.items()} | {"customer_ids": ids}, Work, strict=False
        )
    except msgspec.ValidationError as error:
        raise BadRequest(f"Nothing was changed: {error}.") from None


def pages(views: Views) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    def worklist(request: Request, filters: Filtered, page: PageNumber = 1) -> Response:
        overview = views.overview()
        search = filters.search.strip()
        exact = bool(search and overview.threshold and views.is_customer(search))
        if exact and "list" not in request.query_params:
            return RedirectResponse(f"/customer?{urlencode({'id': search, 'searched': 1})}", 303)
        shown = views.page(filters, page)
        if page > 1 and not shown.customers:
            shown = views.page(filters, max(-(-shown.total // PAGE_ROWS), 1))

        def link(**changes: object) -> str:
            return f"/?{_query(request, **changes)}"

        return _render(
            "list", overview=overview, page=shown, filters=filters, link=link, exact=exact, done=_done(request)
        )

    @router.post("/")
    def work_on_many(request: Request, filters: Filtered, body: Body, page: PageNumber = 1) -> Response:
        work = _work_in(body, lambda: views.matching(filters))
        return RedirectResponse(f"/?{_query(request, page=page, done=work.action, count=views.record(work))}", 303)

    @router.get("/customer")
    def customer(request: Request, customer_id: CustomerId) -> Response:
        detail = views.customer(customer_id.strip())
        overview = views.overview()
        charts = [timeline_chart(detail, detail.threshold or 0)] if detail.risk_history else []
        charts += [survival_chart(detail)] if detail.survival else []
        words: dict[str, Any] = {"history": history_of(detail), "risk_means": risk_in_words(detail)}
        searched = customer_id if "searched" in request.query_params else ""
        return _render(
            "customer", overview=overview, detail=detail, charts=charts, searched=searched, done=_done(request), **words
        )

    @router.post("/customer")
    def work_on_one(request: Request, body: Body) -> Response:
        work = _work_in(body)
        return RedirectResponse(f"/customer?{_query(request, done=work.action, count=views.record(work))}", 303)

    @router.post("/release")
    def release() -> Response:
        views.release_alerts()
        return RedirectResponse("/?done=released&count=0", 303)

    @router.post("/unmerge")
    def unmerge(request: Request, body: Body) -> Response:
        views.unmerge(parse_qs(body.decode(errors="replace")).get("other", [""])[0])
        return RedirectResponse(f"/customer?{_query(request, done='unmerged', count=1)}", 303)

    @router.get("/overview")
    def overview() -> Response:
        overview = views.overview()
        trends = views.trends()
        renewing = views.page(Filters(sort="days_left"), 1).customers[:10] if overview.subscriptions else []
        charts = stage_charts(trends, overview.currency)
        return _render("overview", overview=overview, trends=trends, charts=charts, renewing=renewing)

    @router.get("/results")
    def results() -> Response:
        return _render("results", overview=views.overview(), outcomes=views.outcomes())

    @router.get("/model")
    def model() -> Response:
        report = views.model()
        chart = outcomes_chart(report.outcomes) if report.outcomes and report.outcomes.calibration else None
        return _render("model", overview=views.overview(), report=report, chart=chart)

    @router.get("/console.css")
    def style() -> Response:
        return Response(_templates.get_template("console.css").render(), media_type="text/css")

    @router.get("/console.js")
    def script() -> Response:
        return Response(_templates.get_template("console.js").render(), media_type="text/javascript")

    @router.get("/healthz")
    def health() -> Response:
        return Response("ok\n", media_type="text/plain")

    return router

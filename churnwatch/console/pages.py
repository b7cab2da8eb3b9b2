"""The console's pages."""

from http import HTTPStatus
from secrets import token_hex
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from jinja2 import PackageLoader

from churn_core.alerts.alert import PastAlert
from churn_core.cohorts import AGES
from churn_core.errors import UserError
from churn_core.events.money import total_in_words
from churn_core.explain.detail import risk_in_words
from churn_core.people import COMPUTED_FIELDS, TeamAction, phone_link
from churn_core.times import DAY, SECOND, days_in_words, format_iso, parse_iso
from churn_io.table.filters import NO_CAMPAIGN, NO_OWNER, Filters
from churn_io.table.revenue import LISTS
from churnwatch.console.actions import MOST_CUSTOMERS
from churnwatch.console.forms import NAME_COOKIE, name_in_browser, read_form, read_work, settle
from churnwatch.console.requests import Body, CohortField, CustomerId, PageNumber, filters_with, signed_in
from churnwatch.console.results import results_pages
from churnwatch.console.sign_in import IS_TEAM, SCRIPT
from churnwatch.console.team import team_pages
from churnwatch.console.views import PAGE_ROWS, Overview, Views
from churnwatch.report.charts import (
    outcomes_chart,
    spend_chart,
    stage_charts,
    survival_chart,
    templates,
    timeline_chart,
)

Filtered = Annotated[Filters, filters_with("open")]

_templates = templates(PackageLoader("churnwatch.console"))
_templates.filters |= {"iso": format_iso, "days": days_in_words}
_templates.globals |= {
    "AGES": AGES,
    "COMPUTED_FIELDS": COMPUTED_FIELDS,
    "LISTS": LISTS,
    "SIGN_IN_SCRIPT": SCRIPT,
    "NO_OWNER": NO_OWNER,
    "NO_CAMPAIGN": NO_CAMPAIGN,
    "IS_TEAM": IS_TEAM,
    "total_in_words": total_in_words,
    "phone_link": phone_link,
    "PAGE_ROWS": PAGE_ROWS,
    "MOST_CUSTOMERS": MOST_CUSTOMERS,
}
_NOT_CARRIED = ("page", "done", "count", "action_id")


def _render(name: str, status: int = 200, **values: Any) -> Response:
    return HTMLResponse(_templates.get_template(f"{name}.html").render(values, section=name), status)


def refuse(request: Request, status: int, message: str, overview: Overview | None = None) -> Response:
    """An error response: JSON for a program, and for a person a page with a way back."""
    if request.url.path.startswith("/api/") and "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": message}, status)
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    values = {"title": HTTPStatus(status).phrase, "message": message, "code": status, "request": request}
    return _render("trouble", status, overview=overview, query=query, **values)


def _query(request: Request, **changes: object) -> str:
    """The request's own query, with some changes."""
    kept = {name: value for name, value in request.query_params.items() if value and name not in _NOT_CARRIED}
    return urlencode({name: value for name, value in (kept | changes).items() if value != ""})


def _done(request: Request) -> tuple[str, int, str] | None:
    """The action that led to this page, how many customers it was for, and its id."""
    action, count, action_id = (request.query_params.get(name, "") for name in ("done", "count", "action_id"))
    return (action, int(count), action_id) if count.isdecimal() and len(count) < 9 else None


def pages(views: Views) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def with_form(name: str, request: Request, **values: Any) -> Response:
        """A page on which work can be recorded."""
        user = signed_in(request, views.user_header)
        form = {
            "action": f"{request.url.path}?{_query(request, page=request.query_params.get('page', ''))}",
            "stamp": token_hex(8),
            "by": user or name_in_browser(request),
            "signed_in": bool(user),
            "lost_reasons": views.store.team.read().lost_reasons,
        }
        return _render(name, form=form, done=_done(request), **values)

    @router.get("/")
    def worklist(request: Request, filters: Filtered, page: PageNumber = 1) -> Response:
        overview = views.overview()
        search = filters.search.strip()
        exact = bool(search and overview.threshold and views.is_customer(search))
        if exact and "list" not in request.query_params:
            return RedirectResponse(f"/customer?{urlencode({'id': search, 'searched': 1})}", 303)
        if search:
            filters = Filters("all", search, holdout=True)
        shown, workable = views.page(filters, page, or_last=True)

        def link(**changes: object) -> str:
            return f"/?{_query(request, **changes)}"

        here = _query(request, page=shown.page if shown.page > 1 else "")
        values = {"page": shown, "workable": workable, "filters": filters, "link": link, "here": here, "exact": exact}
        return with_form("list", request, overview=overview, **values)

    @router.get("/customer")
    def customer(request: Request, customer_id: CustomerId) -> Response:
        detail = views.customer(customer_id.strip())
        overview = views.overview()
        has_spent = any(spend > 0 for spend in detail.spend_by_month.values())
        charts = [spend_chart(detail, overview.currency)] if has_spent else []
        charts += [timeline_chart(detail, detail.threshold or 0)] if detail.risk_history else []
        charts += [survival_chart(detail)] if detail.survival else []
        entries: list[PastAlert | TeamAction] = [*detail.alerts, *detail.actions]
        return with_form(
            "customer",
            request,
            overview=overview,
            detail=detail,
            charts=charts,
            history=sorted(entries, key=lambda entry: parse_iso(entry.time)),
            risk_means=risk_in_words(detail),
            searched=customer_id if "searched" in request.query_params else "",
            worklist=f"/?{request.query_params.get('from', '')}".removesuffix("?"),
        )

    @router.post("/")
    @router.post("/customer")
    def save(request: Request, body: Body) -> Response:
        work, reply = read_work(body, views)
        user = signed_in(request, views.user_header)
        work.by = user or work.by.strip() or name_in_browser(request)
        if any(doubts := settle(work, reply, views)):
            return with_form("ask", request, overview=views.overview(), work=work, reply=reply, doubts=doubts)
        saved = views.record(work)
        done = {"done": work.action, "count": saved.customers, "action_id": saved.action_id}
        query = _query(request, page=request.query_params.get("page", ""), **done)
        response = RedirectResponse(f"{request.url.path}?{query}", 303)
        if work.by and not user:
            response.set_cookie(NAME_COOKIE, quote(work.by), max_age=365 * DAY // SECOND, httponly=True, samesite="lax")
        return response

    @router.post("/release")
    def release() -> Response:
        views.release_alerts()
        return RedirectResponse("/?done=released&count=0", 303)

    @router.post("/unmerge")
    def unmerge(request: Request, body: Body) -> Response:
        views.unmerge(read_form(body).get("other", ""))
        return RedirectResponse(f"/customer?{_query(request, done='unmerged', count=1)}", 303)

    @router.get("/overview")
    def overview() -> Response:
        overview = views.overview()
        trends = views.trends()
        renewing = views.page(Filters(sort="days_left"), 1)[0].customers[:10] if overview.subscriptions else []
        charts = stage_charts(trends, overview.currency, "subscribers" if overview.subscriptions else "customers")
        return _render("overview", overview=overview, trends=trends, charts=charts, renewing=renewing)

    @router.get("/revenue")
    def revenue(by: CohortField = "") -> Response:
        figures = views.store.figures
        values: dict[str, Any] = {"cohorts": None, "fields": figures.cohort_fields()}
        try:
            values["cohorts"] = figures.cohorts(by)
        except UserError as error:
            values["no_cohorts"] = str(error)
        return _render("revenue", revenue=views.revenue(), overview=views.overview(), **values)

    router.include_router(results_pages(views, _render))
    router.include_router(team_pages(views, _render))

    @router.get("/model")
    def model() -> Response:
        report = views.model()
        chart = outcomes_chart(report.outcomes) if report.outcomes and report.outcomes.calibration else None
        return _render("model", overview=views.overview(), report=report, chart=chart)

    @router.get("/console.css")
    @router.get("/console.js")
    def style_or_script(request: Request) -> Response:
        name = request.url.path.removeprefix("/")
        return Response(
            _templates.get_template(name).render(),
            media_type="text/css" if name.endswith(".css") else "text/javascript",
        )

    @router.get("/healthz")
    @router.get("/readyz")
    def health() -> Response:
        return Response("ok\n", media_type="text/plain")

    return router

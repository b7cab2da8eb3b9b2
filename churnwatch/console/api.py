"""The console's JSON API."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse

from churn_core.alerts.outcomes import Outcomes
from churn_core.cohorts import Cohorts
from churn_core.explain.detail import CustomerDetail
from churn_io.table.filters import Filters
from churn_io.table.revenue import Revenue
from churn_io.table.team import Team
from churn_io.table.trends import Trends
from churnwatch.console.actions import BadRequest, Recorded, Work
from churnwatch.console.requests import Body, CohortField, CustomerId, PageNumber, filters_with, signed_in
from churnwatch.console.results import Campaign, campaigns_in
from churnwatch.console.views import ListPage, ModelReport, Overview, Views
from churnwatch.operations.schemas import schema_of

Filtered = Annotated[Filters, filters_with("all")]


def _content(kind: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema_of(kind)}}}


def _json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def add_api(app: FastAPI, views: Views) -> None:
    def get(path: str, kind: Any) -> Callable[[Callable[..., Response]], object]:
        return app.get(f"/api/{path}", responses={200: _content(kind)})

    @get("overview", Overview)
    def overview() -> Response:
        return _json(views.overview())

    @get("trends", Trends)
    def trends() -> Response:
        return _json(views.trends())

    @get("revenue", Revenue)
    def revenue() -> Response:
        return _json(views.revenue())

    @get("team", Team)
    def team() -> Response:
        return _json(views.team())

    @get("cohorts", Cohorts)
    def cohorts(by: CohortField = "") -> Response:
        return _json(views.store.figures.cohorts(by))

    @get("at-risk", ListPage)
    def at_risk(filters: Filtered, page: PageNumber = 1) -> Response:
        return _json(views.page(filters, page)[0])

    @app.get("/api/at-risk.csv", response_class=StreamingResponse)
    def at_risk_csv(filters: Filtered) -> Response:
        attachment = {"Content-Disposition": f'attachment; filename="{filters.stage.replace("_", "-")}.csv"'}
        return StreamingResponse(views.export(filters), media_type="text/csv", headers=attachment)

    @get("customer", CustomerDetail)
    def customer(customer_id: CustomerId) -> Response:
        return _json(views.customer(customer_id))

    @get("results", Outcomes | None)
    def results() -> Response:
        return _json(views.outcomes())

    @get("campaigns", list[Campaign])
    def campaigns() -> Response:
        return _json(campaigns_in(views, views.outcomes()))

    @get("model", ModelReport)
    def model() -> Response:
        return _json(views.model())

    @app.post("/api/work", responses={200: _content(Recorded)}, openapi_extra={"requestBody": _content(Work)})
    def work(request: Request, body: Body) -> Response:
        try:
            asked = msgspec.json.decode(body, type=Work)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise BadRequest(f"Nothing was changed: {error}.") from None
        asked.by = signed_in(request, views.user_header) or asked.by
        return _json(views.record(asked))

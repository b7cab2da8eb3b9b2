"""The results page. Its campaigns come from the customer table, so a new one shows before the trainer has judged it."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import pyarrow as pa
from fastapi import APIRouter, Query, Response
from fastapi.responses import RedirectResponse
from redis.exceptions import NoPermissionError

from churn_core.alerts.outcomes import Estimate, Outcomes, RawFigures, Result
from churn_core.errors import UserError
from churn_core.people import name_key
from churn_core.times import format_date
from churn_io.table.filters import Filters
from churnwatch.console.actions import BadRequest
from churnwatch.console.forms import read_form
from churnwatch.console.requests import Body, typed_number
from churnwatch.console.views import Views

LATEST_SHOWN = 30
"""An older campaign is shown only if the trainer has compared it, or it has a cost."""
MOST_COST = 1e12
MARGIN = " margin"
"""The shop's margin is stored among the costs, as a share. No campaign has this name, since names are trimmed."""


class Campaign(msgspec.Struct):
    name: str
    first_day: str
    last_day: str
    customers: int
    query: str
    """The worklist's query that lists those customers."""
    cost: float | None
    raw: RawFigures | None
    """None until the trainer has seen the campaign."""
    result: Result | None
    compared_cost: float | None
    """The part of the cost that went on the customers who were compared with the hold-out."""
    after_cost: Estimate | None
    """The margin on their extra revenue, less that part. With no margin given, it is all of the extra revenue."""


def _contacts_by_campaign(views: Views) -> list[dict[str, Any]]:
    """Each campaign's name, its first and last contact, and its number of customers, with the latest first."""
    if not (table := views.table()):
        return []
    rows, codes, names = table.in_one_spelling("campaigns")
    contacts = pa.table({"code": codes, "row": rows, "time": table.contact_times}).filter(table.in_stage("all")[rows])
    sums = contacts.group_by("code").aggregate([("time", "min"), ("time", "max"), ("row", "count_distinct")])
    campaigns: list[dict[str, Any]] = (
        sums.append_column("name", names.take(sums["code"]))
        .sort_by([("time_max", "descending"), ("name", "ascending")])
        .to_pylist()
    )
    return campaigns


def _spellings_among(costs: dict[str, float], campaign: str) -> list[str]:
    return [name for name in costs if name != MARGIN and name_key(name) == name_key(campaign)]


def campaigns_in(views: Views, outcomes: Outcomes | None) -> list[Campaign]:
    """Every campaign, with the latest first."""
    costs = views.store.costs.read()
    results = outcomes.results if outcomes else None
    compared = {name_key(each.campaign or ""): each for each in results.campaigns} if results else {}
    contacted = {name_key(name): raw for name, raw in outcomes.contacted.items()} if outcomes else {}
    campaigns = []
    for contacts in _contacts_by_campaign(views):
        name = contacts["name"].strip()
        cost = sum(costs[spelling] for spelling in _spellings_among(costs, name)) or None
        result = compared.get(name_key(name))
        after_cost = compared_cost = None
        if cost and results and result and result.spend and (gain := result.spend.total):
            # The extra revenue is known only for those who were compared, so only their part of the cost counts.
            compared_cost = cost * min(result.customers / results.sample_share / contacts["row_count_distinct"], 1)
            kept = (costs.get(MARGIN) or 1) / results.sample_share
            after_cost = Estimate(*(each * kept - compared_cost for each in msgspec.structs.astuple(gain)))
        campaigns.append(
            Campaign(
                name=name,
                first_day=format_date(contacts["time_min"]),
                last_day=format_date(contacts["time_max"]),
                customers=contacts["row_count_distinct"],
                query=Filters("all", campaign=contacts["name"], holdout=True).query(),
                cost=cost,
                raw=contacted.get(name_key(name)),
                result=result,
                compared_cost=compared_cost,
                after_cost=after_cost,
            )
        )
    return campaigns


def results_pages(views: Views, render: Callable[..., Response]) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    store = views.store

    @router.get("/results")
    def results() -> Response:
        outcomes = views.outcomes()
        campaigns = campaigns_in(views, outcomes)
        shown = [each for rank, each in enumerate(campaigns) if rank < LATEST_SHOWN or each.result or each.cost]
        more = len(campaigns) - len(shown)
        margin = store.costs.read().get(MARGIN)
        return render(
            "results", overview=views.overview(), outcomes=outcomes, campaigns=shown, more=more, margin=margin
        )

    @router.post("/results")
    def set_cost(body: Body, campaign: Annotated[str, Query(max_length=256)] = "", place: int = 0) -> Response:
        form = read_form(body)
        cost = round(typed_number(form.get("cost", ""), "cost", MOST_COST), 2)
        margin = {MARGIN: typed_number(form["margin"].rstrip(" %"), "margin", 100) / 100} if "margin" in form else {}
        if campaign not in (each["name"].strip() for each in _contacts_by_campaign(views)):
            raise BadRequest(f"There is no campaign {campaign!r}, so nothing was changed.")
        try:
            store.costs.put(
                dict.fromkeys(_spellings_among(store.costs.read(), campaign), 0.0) | {campaign: cost} | margin
            )
        except NoPermissionError:
            raise UserError("This console may only read from Redis, so it cannot keep a cost.") from None
        return RedirectResponse(f"/results#campaign-{place}", 303)

    return router

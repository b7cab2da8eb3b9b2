"""What a request may ask for."""

from typing import Annotated, Any, Literal

from fastapi import Depends, Query, Request
from pydantic import BeforeValidator, Field

from churn_core.errors import BadEvent
from churn_core.people import WorkState
from churn_io.sources.tables.cells import Numbers
from churn_io.table.filters import Consent, Filters, ListedStage, Move, Order
from churnwatch.console.actions import BadRequest

MAX_BODY_BYTES = 4 * 2**20


def typed_number(text: str, what: str, most: float) -> float:
    """A number as people type it. A browser's own field for numbers would drop the comma from 250,50.

    >>> [typed_number(text, "cost", 1e6) for text in ("250,50", "1 250.5", "€1.250,50", "")]
    [250.5, 1250.5, 1250.5, 0.0]
    """
    try:
        number = Numbers(list, None, commas_delimit=False)(text or "0")
    except BadEvent as error:
        readings = " or ".join(answer.label.removeprefix("it is ") for answer in error.answers)
        raise BadRequest(
            f"Nothing was changed. Is the {what} {readings}? Write thousands with no mark, and a fraction with two "
            "or four digits."
        ) from None
    if not isinstance(number, float) or not 0 <= number <= most:
        raise BadRequest(f"Nothing was changed. A {what} is a number from 0 to {most:,.0f}, such as 25.50.")
    return number


def _filter_number(text: str | None) -> float | str | None:
    """A form sends its empty fields too. A program writes no commas, so its point is always a decimal one."""
    return typed_number(text, "value", 1e15) if text and "," in text else text or None


Number = Annotated[Annotated[float, Field(ge=0, le=1e15)] | None, BeforeValidator(_filter_number), Query()]
PageNumber = Annotated[int, Query(ge=1, le=100_000)]
CohortField = Annotated[str, Query(max_length=256, description="A segment field. Default: the first month.")]
CustomerId = Annotated[str, Query(alias="id", max_length=1000)]


def filters_with(default_work: WorkState | Literal["all"]) -> Any:
    def filters(
        stage: ListedStage = "at_risk",
        q: Annotated[str, Query(max_length=256, description="Words from an id, a name or any other detail.")] = "",
        owner: Annotated[str, Query(max_length=256, description="Or `-`, for those with none.")] = "",
        segment: Annotated[str, Query(max_length=600, description="FIELD=VALUE.")] = "",
        min_value: Number = None,
        min_risk: Number = None,
        max_days: Number = None,
        alerted: Literal["", "yes", "no"] = "",
        work: Literal[WorkState, "all"] = default_work,
        sort: Order = "priority",
        moved: Annotated[Move | Literal[""], Query(description="What happened to them in the last 7 days.")] = "",
        cancelled: Annotated[Literal["", "voluntary", "involuntary"], Query(description="In the last 30 days.")] = "",
        renewal_week: Annotated[int, Query(ge=0, le=53, description="The week in which they renew, from 1.")] = 0,
        campaign: Annotated[str, Query(max_length=256, description="Or a space, for contacts with none.")] = "",
        holdout: Annotated[bool, Query(description="Adds the hold-out to `current`, `lapsed` and `all`.")] = False,
        paid: Annotated[Literal["", "yes", "no"], Query(description="`no` is a trial with no payment.")] = "",
        first_time: Annotated[bool, Query(description="Only those who have ordered on one day so far.")] = False,
        consent: Annotated[Consent, Query(description="To marketing. `not_refused` adds those unknown.")] = "",
        lost_reason: Annotated[str, Query(max_length=256, description="Or a space, for losses with none.")] = "",
    ) -> Filters:
        days = None if max_days is None else int(max_days)
        limits = min_value or 0, min_risk or 0, days
        first = stage, q, owner, segment, *limits, alerted, work, sort
        return Filters(
            *first, moved, cancelled, renewal_week, campaign, holdout, paid, first_time, consent, lost_reason
        )

    return Depends(filters)


def signed_in(request: Request, header: str | None) -> str:
    """The user whom a sign-in proxy names. Proxies write UTF-8, but a header is handed to us as Latin-1."""
    return request.headers.get(header, "").encode("latin-1").decode(errors="replace") if header else ""


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MAX_BODY_BYTES:
            raise BadRequest(f"A request may be {MAX_BODY_BYTES // 2**20} MB at most.")
    return bytes(body)


Body = Annotated[bytes, Depends(_body)]

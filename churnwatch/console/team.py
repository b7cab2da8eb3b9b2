"""The team's page: how each owner is getting on, why customers were lost, and what the manager can change."""

from collections.abc import Callable

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse
from redis.exceptions import NoPermissionError

from churn_core.errors import UserError
from churn_core.events.message import MAX_TEXT_CHARS
from churn_core.people import name_key
from churn_io.store.team import TeamChoices
from churn_io.table.team import MOST_REASONS
from churnwatch.console.actions import BadRequest
from churnwatch.console.forms import read_form
from churnwatch.console.requests import Body
from churnwatch.console.views import Views
from stream_app.delivery.smtp import addresses_in


def _choices_in(form: dict[str, str]) -> TeamChoices:
    """The form has a field `to:OWNER` for each owner, and a reason on each line of `lost_reasons`."""
    addresses = {
        name.removeprefix("to:"): ", ".join(addresses_in(text, f"The address of {name.removeprefix('to:')}"))
        for name, text in form.items()
        if name.startswith("to:") and name_key(name.removeprefix("to:")) and text
    }
    reasons: dict[str, str] = {}
    for line in filter(str.strip, form.get("lost_reasons", "").splitlines()):
        reasons.setdefault(name_key(line), line.strip())
    if not 0 < len(reasons) <= MOST_REASONS or max(map(len, reasons.values())) > MAX_TEXT_CHARS:
        raise UserError(f"Give from 1 to {MOST_REASONS} reasons, of up to {MAX_TEXT_CHARS} characters each.")
    return TeamChoices(addresses, tuple(reasons.values()))


def team_pages(views: Views, render: Callable[..., Response]) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def page(form: dict[str, str] | None = None, error: str = "", saved: bool = False) -> Response:
        team = views.team()
        if form is None:
            choices = views.store.team.read()
            # An owner who has no customers just now keeps their address.
            names = {
                name_key(name): name for name in (*choices.addresses, *(each.owner for each in team.owners)) if name
            }
            addresses = {name_key(name): address for name, address in choices.addresses.items()}
            form = {f"to:{name}": addresses.get(key, "") for key, name in sorted(names.items())}
            form["lost_reasons"] = "\n".join(choices.lost_reasons)
        values = {"team": team, "form": form, "error": error, "saved": saved, "team_token": views.team_token}
        return render("team", 400 if error else 200, overview=views.overview(), **values)

    @router.get("/team")
    def show(saved: bool = False) -> Response:
        return page(saved=saved)

    @router.post("/team")
    def save(body: Body) -> Response:
        form = read_form(body)
        try:
            views.store.team.put(_choices_in(form))
        except UserError as error:
            return page(form, f"Nothing was changed. {error}")
        except NoPermissionError:
            raise BadRequest("This console may only read from Redis, so it cannot keep that.") from None
        return RedirectResponse("/team?saved=1#choices", 303)

    return router

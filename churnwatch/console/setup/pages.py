"""The steps of the set-up, and what their buttons do. Each form posts to its own page, and names its action in `do`."""

import shutil
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from secrets import token_hex
from typing import Annotated, Any, Literal

from fastapi import FastAPI, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from jinja2 import PackageLoader
from markupsafe import Markup
from redis.exceptions import RedisError
from starlette.requests import ClientDisconnect

from churn_core.errors import UserError
from churn_core.times import NEVER
from churn_io.opening import open_store
from churn_io.settings import SETUP_FOLDER, Settings, has_own_servers, load_settings
from churnwatch.console.forms import read_form
from churnwatch.console.requests import Body
from churnwatch.console.setup import connections, uploads
from churnwatch.console.setup.jobs import TITLES, Jobs
from churnwatch.console.setup.state import Finding, Job, Journey, Remembered, Upload
from churnwatch.console.sign_in import IS_TEAM, SCRIPT
from churnwatch.console.views import Views
from churnwatch.operations.policy import read_percent_changes
from churnwatch.report.charts import templates
from stream_app.pull import shops
from stream_app.pull.apis.database import Database
from stream_app.pull.cursor import PullFolder
from trainer.history.imports import Imports

Step = Literal["data", "verdict", "alerts", "destinations", "announce"]
LOADING = ("idle", "fetching", "importing")
"""The phases of `pull` in which the shop's history is not all there."""
PULL_STOP_SECONDS = 20
LONGEST_QUERY = 20_000

_templates = templates(PackageLoader("churnwatch.console.setup"), PackageLoader("churnwatch.console"))
_templates.globals |= {"TITLES": TITLES, "LOADING": LOADING, "KEY_STEPS": shops.STEPS}
_templates.globals |= {"connections": connections, "uploads": uploads, "SIGN_IN_SCRIPT": SCRIPT, "IS_TEAM": IS_TEAM}


def runs_under_up(settings: Settings) -> bool:
    return has_own_servers(settings) and (settings.data_dir / SETUP_FOLDER).is_dir()


class Setup:
    def __init__(self, settings: Settings, views: Views) -> None:
        self._data_dir = settings.data_dir.resolve()
        self._views = views
        self._store = open_store(settings)
        self._imports = Imports(self._data_dir / "archive")
        self._jobs = Jobs(self._data_dir)
        self._said = ""
        """What the last button did. The page that follows it shows this once."""
        self._tables: dict[str, str] = {}
        """The database's tables as they were at its last test, each with its query."""

    def add_to(self, app: FastAPI) -> None:
        self._jobs.resume()
        threading.Thread(target=uploads.keep_discarding, args=(self._data_dir, self._jobs), daemon=True).start()
        app.middleware("http")(self._open_on_the_set_up)
        for method, path, answer in (
            ("GET", "/setup", lambda: RedirectResponse("/setup/data", 303)),
            ("GET", "/setup.css", lambda: Response(_render("setup.css"), media_type="text/css")),
            ("GET", "/setup.js", lambda: Response(_render("setup.js"), media_type="text/javascript")),
            ("POST", "/setup/upload", self._upload),
            ("GET", "/setup/{step}", self._show),
            ("POST", "/setup/{step}", self._press),
        ):
            app.add_api_route(path, answer, methods=[method], include_in_schema=False)

    def link_text(self) -> str:
        return "Set-up" if Journey.read(self._data_dir).stage == "unfinished" else "Settings"

    def worklist_card(self) -> Markup:
        """The way back into an unfinished set-up, or else the offer to announce, and a word on any stand-in."""
        stage = "finished" if IS_TEAM.get() else Journey.read(self._data_dir).stage
        if stage == "finished" and not self._has_stand_in():
            return Markup()
        return Markup(_render("offer.html", stage=stage, **self._facts()))

    async def _open_on_the_set_up(self, request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        with suppress(RedisError, UserError):
            opens = (request.method, request.url.path) == ("GET", "/") and not IS_TEAM.get()
            if opens and not await run_in_threadpool(self._has_data):
                return RedirectResponse("/setup/data", 303)
        return await answer(request)

    def _has_data(self) -> bool:
        return bool(self._store.customers.census(NEVER).customers)

    def _has_stand_in(self) -> bool:
        card = self._store.registry.live_card()
        return bool(card and card.stand_in and not self._store.control.read().model.pinned)

    def _settings(self) -> Settings:
        return load_settings(data_dir=self._data_dir)

    def _facts(self) -> dict[str, Any]:
        # The job is read first. Once it has ended, all that it wrote is there to be read.
        job = self._jobs.latest()
        settings = self._settings()
        card = self._store.registry.live_card()
        has_shop = (
            settings.database_query
            if settings.database_url
            else any(shop.is_on(settings) for shop in connections.SHOPS)
        )
        return {
            "job": job,
            "settings": settings,
            "tables": self._tables,
            "pull": shops.progress(self._data_dir) if has_shop else None,
            "asked": PullFolder(self._data_dir).questions(),
            "has_destination": bool(settings.destinations) or any(c.is_on(settings) for c in connections.DESTINATIONS),
            "upload": Upload.read(self._data_dir),
            "remembered": Remembered.read(self._data_dir).answers,
            "finding": Finding.read(self._data_dir),
            "has_stand_in": self._has_stand_in(),
            "asks_about_first_time": bool(card and not card.definition.alerts_first_time_buyers),
            "failing": {problem.name for problem in self._store.services.reported()},
            "imports": self._imports.listed(),
            "census": self._store.customers.census(NEVER),
            "policy": self._store.control.read().policy,
        }

    def _show(self, step: Step) -> Response:
        if step == "verdict":
            facts = self._facts()
            job = facts["job"]
            if job.kind == "import" and job.state != "running" and facts["upload"].names:
                return RedirectResponse("/setup/data", 303)
            is_loading = job.state == "running" or (facts["pull"] and facts["pull"].phase in LOADING)
            is_outdated = facts["finding"].imports != [entry.id for entry in facts["imports"]]
            has_failed = (job.kind, job.state) == ("backtest", "failed")
            if facts["census"].customers and is_outdated and not (is_loading or has_failed):
                self._jobs.start("backtest")
        said = self._said
        self._said = ""
        return self._page(step, said=said)

    def _page(self, step: Step, said: str = "", error: str = "", form: dict[str, str] | None = None) -> Response:
        facts = self._facts()
        # Until there is data, the problems would only say that there is none.
        is_set_up = facts["census"].customers and Journey.read(self._data_dir).stage != "unfinished"
        overview = self._views.overview() if is_set_up else None
        page = _render(
            f"{step}.html", section="setup", setup=self, overview=overview, step=step, said=said, error=error,
            form=form or {}, **facts,
        )  # fmt: skip
        return HTMLResponse(page, 400 if error else 200)

    async def _upload(self, request: Request, name: Annotated[str, Query(max_length=255)], first: bool) -> Response:
        """The body is one file. The first file of an upload replaces any earlier upload."""
        try:
            await run_in_threadpool(self._make_way, discard=first)
            await uploads.receive(self._data_dir, name, request.stream())
        except (UserError, ClientDisconnect) as error:
            with suppress(UserError):
                await run_in_threadpool(self._make_way, discard=True)
            return PlainTextResponse(str(error), 400)
        return Response(status_code=204)

    def _make_way(self, *, discard: bool) -> None:
        with self._jobs.idle():
            if discard:
                uploads.discard(self._data_dir)

    def _press(self, step: Step, body: Body) -> Response:
        form = read_form(body)
        self._forget_result("undo")
        try:
            return RedirectResponse(self._do(form) or f"/setup/{step}", 303)
        except UserError as error:
            return self._page(step, error=str(error), form=form)

    def _do(self, form: dict[str, str]) -> str | None:
        """Gives the page to go to, if it is another."""
        policy = {name: form.get(name, "") for name in ("alerts_per_week", "holdout_percent", "first_time_buyers")}
        match form.get("do"):
            case "connect" | "test" | "disconnect" if form.get("name") in connections.CONNECTIONS:
                return self._change_connection(connections.CONNECTIONS[form["name"]], form)
            case "read" | "answer" | "forget":
                self._read(form)
            case "answer_shop":
                connections.answer_questions(form, self._settings())
                return "/setup/verdict"
            case "discard":
                self._make_way(discard=True)
            case "query":
                self._preview(form.get("query", ""))
            case "import" if (upload := Upload.read(self._data_dir)).query and not upload.of_details:
                connections.follow_query(upload.query, self._settings())
                uploads.remember(self._data_dir, upload)
                self._make_way(discard=True)
                return "/setup/verdict"
            case "import":
                of_details = Upload.read(self._data_dir).of_details
                self._jobs.start("import", confirmed=form.get("confirmed", ""), no_alerts=form.get("no_alerts", ""))
                return None if of_details else "/setup/verdict"
            case "undo":
                self._jobs.start("undo", number=_whole_number(form.get("number", "")))
            case "backtest":
                self._jobs.start("backtest")
            case "preview":
                read_percent_changes(**policy)
                self._jobs.start("preview", **policy)
            case "policy":
                self._save_policy(read_percent_changes(**policy))
                return "/setup/destinations"
            case "finish":
                self._set_stage("offering")
                return "/"
            case "announce":
                self._jobs.start("announce", most=_whole_number(form["most"]) if form.get("most") else "")
                return "/"
            case "close":
                self._set_stage("finished")
                return "/"
            case _:
                raise UserError("Nothing was changed, because that is not one of this page's buttons.")
        return None

    def _change_connection(self, connection: connections.ConnectionForm, form: dict[str, str]) -> str | None:
        settings = self._settings()
        if form["do"] == "disconnect":
            self._said = connections.disconnect(connection, settings)
            if connection in connections.SHOPS and connection.is_on(settings):
                self._retire_pull()
        elif form["do"] == "test":
            self._said = connections.test(connection, settings)
            self._store.services.note_good_test(connection.name)
        elif connection is connections.MONEY_AND_TIME:
            stored = self._has_data() and (settings.currency or self._store.control.read().metadata.currency)
            if stored and (form.get("currency") or settings.currency) and form.get("currency", "").upper() != stored:
                raise UserError(f"The stored amounts are in {stored}. Undo the imports before you change the currency.")
            self._said = connections.connect(connection, form, settings)
            self._views.currency = self._settings().currency
            if Upload.read(self._data_dir).names:
                self._read(form)
        else:
            self._said = connections.connect(connection, form, settings)
            if connection in connections.SHOPS and connection is not connections.DATABASE:
                return "/setup/verdict"
        if connection is connections.DATABASE and form["do"] != "disconnect":
            self._tables = Database(self._settings()).tables()
        return None

    def _preview(self, query: str) -> None:
        if not 0 < len(query) <= LONGEST_QUERY:
            raise UserError(f"Choose a table, or give a query of up to {LONGEST_QUERY:,} characters.")
        with self._jobs.idle():
            uploads.discard(self._data_dir)
            Upload({f"{token_hex(8)}.csv": "your database"}, query=query.replace("\r\n", "\n")).save(self._data_dir)
        self._jobs.start("read")

    def _retire_pull(self) -> None:
        """Once `up` has stopped `pull`, let no alert wait for it, and delete its place and any half-fetched history."""
        deadline = time.monotonic() + PULL_STOP_SECONDS
        while "pull" in self._store.services.supervised() and time.monotonic() < deadline:
            time.sleep(0.2)
        self._store.control.retire_pull()
        shutil.rmtree(shops.progress_file(self._data_dir).parent, ignore_errors=True)

    def _read(self, form: dict[str, str]) -> None:
        with self._jobs.idle():
            uploads.as_answered(self._data_dir, form).save(self._data_dir)
        self._jobs.start("read")

    def _save_policy(self, changes: dict[str, Any]) -> None:
        self._store.control.change_policy(changes)
        self._forget_result("preview")
        self._said = "Your choice of alerts is saved."

    def _set_stage(self, stage: Literal["offering", "finished"]) -> None:
        Journey(stage).save(self._data_dir)
        self._forget_result("announce")

    def _forget_result(self, kind: str) -> None:
        if self._jobs.latest().kind == kind:
            with suppress(UserError), self._jobs.idle():
                Job().save(self._data_dir)


def _render(name: str, **values: Any) -> str:
    return _templates.get_template(name).render(values)


def _whole_number(text: str) -> str:
    if not (text.isdecimal() and len(text) < 9 and int(text)):
        raise UserError(f"{text!r:.40} is not a whole number from 1 to 99,999,999.")
    return text

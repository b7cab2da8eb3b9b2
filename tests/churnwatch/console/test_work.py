import csv
import json
import time
import urllib.error
import urllib.request

from churnwatch.console.sign_in import COOKIE
from churnwatch.operations.forget import forget_everywhere
from tests.harness.proxy import other_site, tls_proxy
from trainer.history.archive import Archive
from trainer.history.rebuilding import rebuild

TOKEN = "a+token/of=some+length"


def post(port, body, **headers):
    request = urllib.request.Request(f"http://127.0.0.1:{port}/api/work", json.dumps(body).encode(), headers)
    try:
        return urllib.request.urlopen(request).status
    except urllib.error.HTTPError as error:
        return error.code


def test_work_by_keyboard_mouse_and_api_shows_at_once_and_survives_a_restart_of_kafka_and_a_rebuild(
    shop_with_its_own_kafka, page
):
    shop = shop_with_its_own_kafka
    console = shop.start("console").ready("/healthz")
    page.goto(url := f"http://127.0.0.1:{console.port}/")
    page.focus("[name=id][value=c0]")
    for key in ("Space", "ArrowDown", "Enter", "Escape", "Enter", "Enter"):
        page.keyboard.press(key)
    for text in ("Spring <calls>", "Rang; ünsure.", "Zoë <i>"):
        assert page.url == url
        page.keyboard.type(text)
        page.keyboard.press("Enter")
    assert page.inner_text("[role=status]") == "Marked 2 customers as contacted."

    page.goto(f"{url}?q=person")
    page.check("[name=everyone]")
    page.check("[value=assigned]")
    page.fill(".bar [name=owner]", "Kim")
    page.click("#save")
    assert page.inner_text("[role=status]") == "Changed the owner of 70 customers."
    page.goto(f"{url}customer?id=c3")
    page.click("#history >> text=Undo")
    assert "=Sam<b>" in page.inner_text(".facts")
    page.goto(f"{url}customer?id=c2")
    page.check("[value=snoozed]")
    page.click("#save")
    assert "Snoozed until" in page.inner_text("#history")
    assert [
        post(console.port, {"action": action, "customer_ids": ["c3", "c4"]}) for action in ("dismissed", "eaten")
    ] == [200, 400]
    assert post(console.port, {"action": "reopened", "customer_ids": ["c4"]}) == 200
    assert post(console.port, {"action": "dismissed", "customer_ids": ["c5", "nobody"]}) == 404

    def state():
        page.goto(f"{url}?work=contacted")
        histories = [json.loads(console.get(f"/api/customer?id=c{n}")[1])["actions"] for n in range(5)]
        kims = json.loads(console.get("/api/at-risk?owner=Kim")[1])
        # No worker runs here, so only the rebuild reads a contact's event, which moves the row on by a millisecond.
        for row in kims["customers"]:
            row["as_of"] = row["as_of"][:19]
        return page.inner_text(".tabs").split(), page.inner_text("tbody"), kims, histories

    tabs, rows, kims, histories = before = state()
    assert [(each["action"], each["undone_by"]) for each in histories[3]] == [
        ("assigned", "Zoë <i>"),
        ("dismissed", None),
    ]
    assert " ".join(tabs) == "To do 71 Contacted 2 Snoozed 1 Lost 0 Dismissed 1 All 75"
    assert ("by Zoë <i> · Spring <calls> · Rang; ünsure." in rows, kims["total"]) == (True, 69)
    shop.broker.kill()
    shop.broker.start()
    shop.store.redis.client.delete(*shop.store.redis.client.keys(f"{shop.settings.group}:*"))
    shop.run("rebuild")
    assert state() == before
    assert post(console.port, {"action": "dismissed", "customer_ids": ["c5"]}) == 200


def test_another_local_server_gets_nothing_that_opens_the_console_and_a_sign_in_can_be_ended(shop, page):
    console = shop.start("console", console_token=TOKEN).ready("/healthz")
    url = f"http://127.0.0.1:{console.port}"
    page.goto(f"{url}/?token={TOKEN}")
    (cookie,) = page.context.cookies()

    def status_with_the_cookie(path):
        request = urllib.request.Request(url + path, headers={"Cookie": f"{cookie['name']}={cookie['value']}"})
        try:
            return urllib.request.urlopen(request).status
        except urllib.error.HTTPError as error:
            return error.code

    with other_site("<h1>Other</h1>") as port:
        sent = page.goto(f"http://127.0.0.1:{port}/").request.all_headers()
    assert not {"cookie", "referer"} & sent.keys()
    assert (status_with_the_cookie("/api/at-risk"), status_with_the_cookie(f"{cookie['path']}/api/at-risk")) == (
        401,
        200,
    )
    assert status_with_the_cookie(f"/~{'0' * 32}/api/at-risk") == 401
    assert 0 < cookie["expires"] - time.time() <= 30 * 86400

    # A bookmark, a link, Back and a download all work, and the address stays plain.
    page.goto(f"{url}/?stage=lapsed")
    page.click(".links >> text=Revenue")
    page.wait_for_url(f"{url}/revenue")
    page.go_back()
    page.wait_for_url(f"{url}/?stage=lapsed")
    with page.expect_download() as download:
        page.click("text=Export CSV")
    assert "gone" in download.value.path().read_text()

    page.click("text=Sign out")
    page.goto(f"{url}/overview")
    assert (page.inner_text("h1"), page.context.cookies()) == ("Sign in", [])
    assert status_with_the_cookie(f"{cookie['path']}/api/at-risk") == 401


def test_another_sites_page_changes_nothing_and_a_token_works_through_a_tls_proxy(shop, page, tmp_path):
    assert "needs CHURNWATCH_CONSOLE_TOKEN" in shop.run("console", "--http-host", "0.0.0.0", check=False).stderr
    open_to_all, guarded = shop.start("console"), shop.start("console", console_token=TOKEN).ready("/healthz")
    assert [guarded.get(path)[0] for path in ("/", "/api/overview", "/api/at-risk.csv", "/?token=wrong")] == [401] * 4
    page.goto(f"http://127.0.0.1:{guarded.port}/?token={TOKEN}")
    assert (page.inner_text("h1"), TOKEN in page.url + guarded.log) == ("Worklist", False)

    dismissal = {"action": "dismissed", "customer_ids": ["c1"]}
    for console in (open_to_all.ready("/healthz"), guarded):
        fields = "<input name=id value=c1><input name=action value=dismissed><button>Win</button>"
        with other_site(f"<form method=post action=http://127.0.0.1:{console.port}/>{fields}</form>") as port:
            page.goto(f"http://127.0.0.1:{port}/")
            page.click("button")
            assert "another site" in page.inner_text("main")
        for origin in ("http://elsewhere.example", "null"):
            assert post(console.port, dismissal, Origin=origin, Authorization=f"Bearer {TOKEN}") == 403
    assert post(guarded.port, dismissal) == 401
    assert json.loads(open_to_all.get("/api/customer?id=c1")[1])["actions"] == []

    with tls_proxy(guarded.port, tmp_path) as port:
        page.goto(f"https://localhost:{port}/")
        page.fill("[name=token]", TOKEN)
        page.click("button")
        page.check("[name=id][value=c1]")
        page.fill("[name=by]", "Kim")
        page.click("#save")
        assert (page.url.startswith("https://"), page.inner_text("[role=status]")) == (
            True,
            "Marked 1 customer as contacted.",
        )
        assert [
            each["secure"] for each in page.context.cookies() if (each["domain"], each["name"]) == ("localhost", COOKIE)
        ] == [True]


def test_with_no_model_the_pages_say_so(site):
    console = site.start("console").ready("/healthz")
    assert all("no model yet" in console.get(path)[1] for path in ("/", "/overview", "/model"))
    assert console.get("/api/at-risk.csv")[0] == 503


def test_details_from_a_file_show_in_the_table_and_survive_a_rebuild_until_they_are_forgotten(shop):
    def people():
        rows = csv.DictReader(shop.run("customers").stdout.splitlines())
        return {row["customer_id"]: (row["name"], row["owner"], row["risk"]) for row in rows}

    before = people()
    (shop.folder / "people.csv").write_text(
        "Customer ID;First Name;Last Name;Owner;Region\nc1;Åse;Lund;;North\nnew;Bo;;Kim;\n"
    )
    assert "1 of them have no events yet, such as 'new'" in shop.run("details", "people.csv", "--yes").stdout
    shop.store.redis.client.delete(*shop.store.redis.client.keys(f"{shop.settings.group}:*"))
    rebuild(shop.settings, lambda *_: None)
    assert people() == before | {"c1": ("Åse Lund", "", before["c1"][2])}
    forget_everywhere(shop.settings, "c1", print)
    assert "for 1 customers" in shop.run("details", "people.csv").stdout
    assert not shop.store.work.read(["c1"])
    assert "c1" not in {note.customer for note in Archive(shop.settings).notes()}

import csv
import json
import urllib.error
import urllib.request

import jsonschema
import pytest

from tests.harness.events import log_of, regular
from tests.harness.firefox import firefox_page, firefox_path
from tests.harness.tools import require
from trainer.imports.importing import import_history

PAGES = [
    "",
    "?stage=lapsed",
    "?q=person",
    "customer?id=c1",
    "customer?id=gone",
    "customer?id=calm",
    "overview",
    "revenue",
    "results",
    "team",
    "model",
    "customer?id=nobody",
]
CUT_OFF = """() => [...document.querySelectorAll("body *")].filter(each => {
    const box = each.getBoundingClientRect();
    return box.width > 0 && box.bottom > 0 && (box.right > document.documentElement.clientWidth + 1 || box.left < -1);
}).map(each => each.outerHTML.slice(0, 80))"""
ASSIGN_A_PAGE = """() => {
    ["#tick-all", "[value=assigned]"].forEach(selector => document.querySelector(selector).click());
    const shown = [...document.querySelectorAll(".bar > label > *")].filter(each => each.offsetWidth);
    return [document.querySelector("#save").textContent, shown.map(each => each.name)];
}"""
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("main *")]
    .filter(each => each.textContent.trim() && each.getBoundingClientRect().width)
    .map(each => parseFloat(getComputedStyle(each).fontSize)))"""


def exported(page):
    with page.expect_download() as download:
        page.click("text=Export CSV")
    return list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))


def test_a_person_pages_searches_and_opens_and_odd_ids_stay_text(console, page):
    page.goto(console.url)
    names, awkward = page.locator("tbody a"), console.site.awkward
    first_page = names.all_inner_texts()
    assert (len(first_page), set(awkward) <= set(first_page)) == (50, True)
    assert all(reason.strip() for reason in page.locator("td.why").all_inner_texts())
    page.click("text=Next")
    page.wait_for_load_state()
    assert (len({*first_page, *names.all_inner_texts()}), page.inner_text("#shown")) == (75, "51\u201375 of 75")

    for search, found in (
        ("*", [awkward[4]]),
        ("{A}", ["{a}b"]),
        ("person 69", ["Person 69"]),
        ("<SCRIPT", awkward[:1]),
    ):
        page.fill("[name=q]", search)
        page.click("#search")
        page.wait_for_load_state()
        assert names.all_inner_texts() == found
    risk = page.inner_text("[data-label=Risk]")
    names.first.click()
    assert awkward[0] in page.inner_text("h1")
    assert page.locator(".tile b").first.inner_text() == risk
    assert "before monitoring began" in page.inner_text("#standing")
    assert "<img src=x onerror=alert(2)>" in page.inner_text("#events")
    assert (page.locator("svg").count(), page.locator(".reasons li").count() > 0) == (3, True)

    page.click("nav >> text=Revenue")
    page.click("main >> a:text-is('Model')")
    assert "by hand" in page.inner_text("tbody")
    assert "Can you trust it? Not known yet." in page.inner_text("#trust")
    assert "last refreshed on" in page.inner_text("#refreshed")
    assert page.trouble == []
    assert all(url.startswith(console.url) for url in page.fetched)
    keys = console.site.store.redis.client.keys(f"{console.site.settings.group}:*")
    assert not [key for key in keys if b"{a}" in key or b"<" in key]


def test_an_exact_id_opens_that_customer_though_it_is_part_of_others(console, page):
    page.goto(console.url)
    page.fill("[name=q]", "c1")
    page.press("[name=q]", "Enter")
    page.wait_for_url("**/customer?*")
    assert page.inner_text("h1").startswith("Person 1 ")
    page.click("text=Others who match")
    page.wait_for_load_state()
    assert page.locator("tbody tr").count() == 11


def test_the_export_has_the_rows_that_are_shown_also_after_back(console, page):
    page.goto(console.url)
    rows = exported(page)
    values = [float(row["value_at_risk"]) for row in rows]
    assert (len(rows), values, "'=1+1" in [row["customer_id"] for row in rows]) == (
        75,
        sorted(values, reverse=True),
        True,
    )
    page.select_option("[name=owner]", "=Sam<b>")
    page.select_option("[name=segment]", "tier=B")
    page.click("#filter")
    page.wait_for_selector("text=belong to")
    page.go_back()
    page.wait_for_selector("text=Tick all 75")
    assert (len(exported(page)), page.input_value("[name=segment]")) == (75, "")
    page.go_forward()
    rows = exported(page)
    assert [(row["name"], row["owner"], row["tier"]) for row in rows] == [
        (f"Person {n}", "'=Sam<b>", "B") for n in (1, 3, 5, 7)
    ]
    assert all(row["reason"] and row["days_left"] for row in rows)


def test_the_way_back_keeps_the_filters_and_a_lapsed_customers_page_says_when_and_why(console, page):
    page.goto(console.url)
    page.select_option("[name=stage]", "lapsed")
    page.select_option("[name=owner]", "-")
    page.click("#filter")
    showing = "This list has all the customers who have lapsed, and who have no owner, and who are still to do."
    for way_back in (".back a", ".links >> text=Worklist"):
        assert (page.inner_text("#showing"), "Lapsed on 2024-03-21" in page.inner_text("td.why")) == (showing, True)
        assert ("Risk" in page.inner_text("thead"), "Expected" in page.inner_text("thead")) == (False, True)
        page.click("tbody a")
        assert ("Risk" in page.inner_text(".tiles"), "Expected" in page.inner_text(".tiles")) == (False, True)
        assert page.inner_text("#why-lapsed") == (
            "They lapsed on 2024-03-21, because they had placed no order in the 30 days since 2024-02-20, which was "
            "their limit. They used to order every 5 days."
        )
        assert page.inner_text("#standing").startswith("No alert: it was too late for one when monitoring began, on ")
        page.click(way_back)
    assert page.inner_text("#showing") == showing


def test_a_customers_page_gives_only_reasons_that_matter_and_a_next_order_only_if_likely(console):
    calm, gone, leaving = (json.loads(console.get(f"/api/customer?id={each}")[1]) for each in ("calm", "gone", "c1"))
    assert all(reason["effect"] >= 0.02 for each in (calm, gone, leaving) for reason in each["reasons"])
    assert [bool(each["expected_next_order"]) for each in (calm, gone, leaving)] == [True, False, False]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("?min_value=lots", 422, "min_value"),
        ("?stage=x", 422, "stage"),
        ("customer?id=x", 404, "no customer"),
        ("x", 404, "page"),
    ],
)
def test_a_mistake_gets_a_page_that_says_so_and_a_way_back(console, path, status, words):
    answer, text = console.get(f"/{path}")
    assert (answer, words in text, '<a class="button" href="/">' in text) == (status, True, True)


@pytest.fixture
def firefox(tmp_path):
    require(None if firefox_path() else "Firefox is not on PATH")
    with firefox_page(tmp_path) as page:
        yield page


@pytest.mark.parametrize("browser", ["page", "firefox"], ids=["chromium", "firefox"])
def test_nothing_is_cut_off_or_too_small_on_a_phone_and_the_form_follows_its_action(console, browser, request):
    page = request.getfixturevalue(browser)
    page.set_viewport_size({"width": 320, "height": 740})
    for path in PAGES:
        page.goto(console.url + path)
        assert (path, page.evaluate(CUT_OFF)) == (path, [])
        assert page.evaluate(SMALLEST_TEXT) >= 12
    page.goto(console.url)
    assert page.evaluate(ASSIGN_A_PAGE) == ["Save for 50", ["owner", "note", "by"]]


@pytest.mark.parametrize(("width", "height"), [(320, 568), (375, 553), (768, 900), (1024, 650), (1366, 625)])
def test_the_first_customer_is_on_the_first_screen_and_their_reason_can_be_read(console, page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    page.goto(console.url)
    # This console has no worker, which a banner says.
    page.evaluate("document.querySelector('#problems').remove()")
    who, why = (page.locator(f"td.{name}").first.bounding_box() for name in ("who", "why"))
    assert (max(box["y"] + box["height"] for box in (who, why)) < height, why["width"] >= 200) == (True, True)
    assert page.evaluate(CUT_OFF) == []


def test_on_a_phone_a_problem_opens_at_a_tap_and_leaves_the_first_customer_in_sight(console, page):
    page.set_viewport_size({"width": 375, "height": 553})
    page.goto(console.url)
    problem, who = page.locator("#problems p").first, page.locator("td.who").first.bounding_box()
    headline, advice = (problem.locator(part).text_content() for part in ("b", "span"))
    assert (problem.inner_text().strip(), who["y"] + who["height"] < 553) == (headline, True)
    problem.click()
    page.click("[name=q]")
    assert problem.inner_text() == f"{headline} {advice}"


def test_in_print_the_tables_fit_the_paper_and_the_controls_are_gone(console, page):
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    for path in PAGES:
        page.goto(console.url + path)
        assert (path, page.evaluate(CUT_OFF), page.locator("button:visible").count()) == (path, [], 0)
        assert page.locator(".clock:visible").inner_text().startswith("As of 2024-04-")


def test_the_api_follows_its_own_description_and_answers_only_as_localhost(console):
    described = json.loads(console.get("/openapi.json")[1])["paths"]
    queries = {"at-risk": "?page=2", "customer": "?id=c1"}
    for path in ("overview", "at-risk", "customer", "model", "trends", "revenue", "cohorts", "team"):
        schema = described[f"/api/{path}"]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        assert schema["required"]
        jsonschema.validate(json.loads(console.get(f"/api/{path}{queries.get(path, '')}")[1]), schema)
    status, text = console.get("/api/customer?id=nobody")
    assert (status, "nobody" in json.loads(text)["detail"]) == (404, True)
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(urllib.request.Request(console.url, headers={"Host": "shop.example"}))


def test_the_model_page_says_that_the_starting_model_is_serving_and_why(site, page):
    site.create_topics()
    import_history(log_of([e for n in range(5) for e in regular(f"c{n}", 100)]), site.settings, lambda *_: None, print)
    console = site.start("console").ready("/healthz")
    page.goto(f"http://127.0.0.1:{console.port}/model")
    assert "starting model that ships with churnwatch is serving: there are 5 customers" in page.inner_text("#serving")

import csv
import json
import urllib.error
import urllib.request

import jsonschema
import pytest

from tests.harness.events import event, regular, till, write_jsonl

AWKWARD = ["<script>alert(1)</script>", "=1+1", "<!channel>", "{a}b", "a/../b?c#d*"]
TOKEN = "a-token-of-some-length"


@pytest.fixture
def loaded(site, model_dir):
    names = [*AWKWARD, *(f"c{number}" for number in range(70))]
    events = [{**e, "amount": 1000 - rank} for rank, name in enumerate(names) for e in regular(name, 80, orders=4)]
    events += [event(AWKWARD[0], 81, "<img src=x onerror=alert(2)>"), *till(98, 100)]
    site.publish(model_dir)
    site.run("import", write_jsonl(site.folder / "history.jsonl", events), threshold=0.5)
    return site


def test_a_person_searches_pages_opens_and_exports_and_odd_ids_stay_text(loaded, page):
    console = loaded.start("console").ready("/healthz")
    page.goto(base := f"http://127.0.0.1:{console.port}/")
    names = page.locator("tbody a")
    first_page = names.all_inner_texts()
    assert (len(first_page), set(AWKWARD) <= set(first_page)) == (50, True)
    page.click("text=Next")
    assert len({*first_page, *names.all_inner_texts()}) == 75

    for search, found in (("*", [AWKWARD[4]]), ("{A}", ["{a}b"]), ("<SCRIPT", AWKWARD[:1])):
        page.fill("[name=q]", search)
        page.click("button")
        assert names.all_inner_texts() == found
    names.first.click()
    assert AWKWARD[0] in page.inner_text("h1")
    assert "before monitoring began" in page.inner_text("#standing")
    assert "<img src=x onerror=alert(2)>" in page.inner_text("tbody")
    assert (page.locator("svg").count(), page.locator(".reasons li").count() > 0) == (2, True)

    page.goto(base)
    page.select_option("[name=alerted]", "yes")
    page.click("button")
    assert "Nobody at risk matches" in page.inner_text("main")
    page.goto(base)
    with page.expect_download() as download:
        page.click("text=Export CSV")
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert [row["customer_id"] for row in rows[:50]] == [name.replace("=1+1", "'=1+1") for name in first_page]
    values = [float(row["value_at_risk"]) for row in rows]
    assert values == sorted(values, reverse=True)

    page.click("text=Model and outcomes")
    assert "by hand" in page.inner_text("tbody")
    assert page.trouble == []
    assert all(url.startswith(base) for url in page.fetched)
    assert not [
        key for key in loaded.store.redis.client.keys(f"{loaded.settings.group}:*") if b"{a}" in key or b"<" in key
    ]

    described = json.loads(console.get("/openapi.json")[1])["paths"]
    for path, query in (("overview", ""), ("at-risk", "?page=2"), ("customer", "?id=c1"), ("model", "")):
        schema = described[f"/api/{path}"]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        assert schema["required"]
        jsonschema.validate(json.loads(console.get(f"/api/{path}{query}")[1]), schema)
    assert console.get("/api/customer?id=nobody")[0] == 404
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(urllib.request.Request(base, headers={"Host": "shop.example"}))


def test_beyond_loopback_it_will_not_start_without_a_token_and_a_token_is_then_required(site, page):
    assert "needs CHURNWATCH_CONSOLE_TOKEN" in site.run("console", "--http-host", "0.0.0.0", check=False).stderr
    console = site.start("console", console_token=TOKEN).ready("/healthz")
    assert [console.get(path)[0] for path in ("/", "/api/overview", "/api/at-risk.csv", "/?token=wrong")] == [401] * 4
    page.goto(f"http://127.0.0.1:{console.port}/?token={TOKEN}")
    assert TOKEN not in page.url + console.log
    assert "no model yet" in page.inner_text("main")
    assert page.goto(f"http://127.0.0.1:{console.port}/api/at-risk.csv").status == 503

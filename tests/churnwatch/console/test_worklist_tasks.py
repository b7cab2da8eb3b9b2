"""A retention lead's everyday tasks, in a browser."""

import json

from churn_core.model.bundle import Bundle
from churn_core.people import contacts_in
from churn_io.bundles import write_bundle
from churnwatch.console.forms import NAME_COOKIE
from tests.churnwatch.console.test_pages import CUT_OFF, exported
from tests.churnwatch.console.test_work import post
from tests.harness.events import event, log_of, till
from trainer.imports.importing import import_history


def opened(site, page, path="", name="Kim", **settings):
    console = site.start("console", **settings).ready("/healthz")
    console.url = f"http://127.0.0.1:{console.port}/"
    if name:
        page.context.add_cookies([{"name": NAME_COOKIE, "value": name, "url": console.url}])
    page.goto(console.url + path)
    return console


def detail(console, customer):
    return json.loads(console.get(f"/api/customer?id={customer}")[1])


def tick(page, *customers):
    for customer in customers:
        page.check(f"[name=id][value={customer}]")


def ticked(page):
    return page.eval_on_selector_all("[name=id]:checked", "boxes => boxes.map(box => box.value)")


def said(page):
    return page.inner_text("[role=status]")


def test_ticks_and_tick_all_keep_to_their_customers_while_the_list_changes(shop, page):
    console = opened(shop, page)
    tick(page, "c5", "c7")
    page.click("text=Person 9")
    post(console.port, {"action": "dismissed", "customer_ids": [f"c{n}" for n in range(5)]})
    page.go_back()
    page.wait_for_selector("text=Tick all 70")
    assert (ticked(page), page.inner_text("#save")) == (["c5", "c7"], "Save for 2")

    page.check("[name=everyone]")
    post(console.port, {"action": "reopened", "customer_ids": [f"c{n}" for n in range(5)]})
    page.click("#save")
    page.wait_for_load_state()
    assert (said(page), page.locator("tbody tr").count(), ticked(page)) == ("Marked 70 customers as contacted.", 5, [])
    page.click("text=Undo")
    assert (said(page), page.inner_text("[data-figure=customers]")) == ("Undone for 70 customers.", "75")
    assert (contacts_in(shop.store.work.read(["c9"])["c9"]), page.trouble) == ([], [])


def test_it_asks_before_it_wipes_owners_or_snoozes_past_a_lapse_and_each_owner_has_one_spelling(shop, page):
    def assign(customer, owner):
        tick(page, customer)
        page.check("[value=assigned]")
        page.fill(".bar [name=owner]", owner)
        page.fill("[name=note]", 'Sam is "away"')
        page.click("#save")

    page.set_viewport_size({"width": 320, "height": 740})
    console = opened(shop, page, "?segment=tier%3DA")
    assign("c0", " ")
    assert ("Who should own this customer?" in page.inner_text("#ask"), page.evaluate(CUT_OFF)) == (True, [])
    assert detail(console, "c0")["owner"] == "=Sam<b>"
    page.click("text=Leave them with no owner")
    assert (said(page), "tier: A" in page.inner_text("#showing")) == ("Changed the owner of 1 customer.", True)
    assert (detail(console, "c0")["owner"], page.evaluate(CUT_OFF)) == (None, [])
    page.click("text=Person 0")
    assert 'Owner removed (was =Sam<b>) Sam is "away"' in page.inner_text("#history")
    page.click("#history >> text=Undo")
    assert (said(page), "Undone on" in page.inner_text("#history")) == ("Undone for 1 customer.", True)
    assert (detail(console, "c0")["owner"], page.evaluate(CUT_OFF)) == ("=Sam<b>", [])

    page.click(".back a")
    assign("c2", "")
    page.fill("#ask [name=owner]", "Priya")
    page.click("#ask >> button >> text=Assign")
    assign("c4", "priya")
    assert (said(page), detail(console, "c4")["owner"]) == ("Changed the owner of 1 customer.", "Priya")
    import_history(
        log_of([event("c6", 2, "details", details={"owner": "PRIYA"})]), shop.settings, lambda *_: None, print
    )
    listed = json.loads(console.get("/api/at-risk?owner=pRiya")[1])
    assert (listed["total"], [owner.lower() for owner in listed["owners"]]) == (3, ["=sam<b>", "priya"])

    tick(page, "c8")
    page.check("[value=snoozed]")
    page.select_option("[name=days]", "30")
    page.click("#save")
    assert f"Person 8 lapses on {detail(console, 'c8')['lapses_at'][:10]}" in page.inner_text("#ask")
    assert detail(console, "c8")["work"] == "open"
    page.click("#ask >> text=Snooze anyway")
    assert (said(page), detail(console, "c8")["work"], page.trouble) == ("Snoozed 1 customer.", "snoozed", [])


def test_a_save_counts_once_when_it_is_clicked_twice_or_its_answer_is_lost(shop, page):
    def lose_the_answer(route):
        assert route.fetch(max_redirects=0).status == 303
        route.fulfill(status=504, content_type="text/plain", body="The proxy timed out")

    def counts():
        return [len(detail(console, customer)["actions"]) for customer in ("c0", "c1", "c2")]

    console = opened(shop, page)
    tick(page, "c0")
    page.dblclick("#save", delay=10)
    assert said(page) == "Marked 1 customer as contacted."

    tick(page, "c1")
    page.route(lambda _: True, lose_the_answer, times=1)
    page.click("#save")
    assert page.inner_text("body") == "The proxy timed out"
    # The worst case: Kafka has the save, and Redis does not yet.
    shop.store.work.remove(["c1"])
    shop.store.details.remove(["c1"])
    page.reload()
    assert said(page) == "Marked 1 customer as contacted."

    call = {"action": "contacted", "customer_ids": ["c2"], "action_id": "call-7"}
    assert [post(console.port, each) for each in (call, call, call | {"action": "undone", "action_id": "x"})] == [
        200,
        200,
        400,
    ]
    assert counts() == [1, 1, 1]
    sent = [json.loads(message.value()) for message in shop.messages(shop.settings.interactions_topic)]
    assert [event["customer_id"] for event in sent].count("c1") == 2
    shop.store.redis.client.delete(*shop.store.redis.client.keys(f"{shop.settings.group}:*"))
    shop.run("rebuild")
    assert counts() == [1, 1, 1]


def test_a_search_finds_anyone_and_no_bulk_action_reaches_the_hold_out(shop, page):
    shop.run("policy", "set", "holdout_share=0.2")
    people = [e for n in range(60) for e in (event(f"n{n}", 97), event(f"n{n}", 99))]
    people += [event(f"n{n}", 1, "details", details={"name": f"Zoë Müller-{n:02}"}) for n in range(60)]
    import_history(log_of(people), shop.settings, lambda *_: None, print, confirmed=True)
    console = opened(shop, page, "?work=snoozed&owner=Kim")
    held_out = [f"n{n}" for n in range(60) if detail(console, f"n{n}")["held_out"]]
    page.fill("[name=q]", "muller ZOE")
    page.click("#search")
    assert (
        page.inner_text("#showing") == "This list has all the customers who match “muller ZOE”. The hold-out is in it."
    )
    rows = exported(page)
    assert (len(rows), {row["customer_id"] for row in rows if row["stage"] == "hold-out"}) == (60, set(held_out))
    page.check("[name=everyone]")
    page.click("#save")
    assert said(page) == f"Marked {60 - len(held_out)} customers as contacted." != "Marked 60 customers as contacted."
    assert [detail(console, customer)["actions"] for customer in held_out] == [[]] * len(held_out)

    page.fill("[name=q]", f"{int(held_out[0][1:]):02} zoe")
    page.click("#search")
    page.wait_for_load_state()
    assert (page.inner_text("[data-label=Stage]"), page.locator("[name=id]").count()) == ("Hold-out", 0)
    page.click("tbody a")
    assert ("Do not contact them" in page.inner_text("#standing.warning"), page.trouble) == (True, [])


def test_the_pages_speak_of_subscribers_and_each_list_adds_up_to_its_figure(site, page, subscription_model, tmp_path):
    plans = {"monthly": (30, "1mo"), "yearly": (120, "1y"), "left": (50, "1mo"), "failed": (70, "1mo")}
    events = [
        event(name, 0, kind, subscription_id=name, amount=amount, period=period)
        for name, (amount, period) in plans.items()
        for kind in ("signup", "order")
    ]
    events += [event("left", 48, "cancel", subscription_id="left", reason="Too dear")]
    events += [event("failed", 30, "cancel", subscription_id="failed", reason="payment_failed")]
    events += [each | {"amount": 0} for each in till(48, 50)]
    site.create_topics()
    write_bundle(Bundle.of(subscription_model, 0), tmp_path / "model")
    site.publish(tmp_path / "model")
    import_history(log_of(events), site.settings, lambda *_: None, print)
    console = opened(site, page, "overview")
    page.click("#retention >> text=Subscribers")
    assert page.inner_text("#total").startswith("3 subscribers, with 40.00 of monthly value and ")
    page.click("text=yearly")
    assert page.inner_text(".tile:has(> :text-is('Monthly value')) > b") == "10.00"
    assert "Last payment" in page.inner_text(".tiles")

    page.goto(console.url + "overview")
    page.click("#retention >> text=Chose to cancel")
    for control in ("#filter", ".tabs >> text=To do", ".tabs >> text=All"):
        page.click(control)
        page.wait_for_load_state()
        assert page.locator("#total [data-figure]").all_inner_texts() == ["1", "50.00", "0.00"]
    assert page.inner_text("#showing").startswith(
        "This list has all the subscribers who chose to cancel in the last 30 days, and who have paid."
    )
    assert [(row["customer_id"], row["usual_spend"]) for row in exported(page)] == [("left", "50.0")]
    assert page.inner_text("[data-label=Stage]") == "Cancelled"
    page.set_viewport_size({"width": 320, "height": 740})
    assert (page.evaluate(CUT_OFF), "lapse" in page.inner_text("main").lower()) == ([], False)
    page.click("tbody a")
    assert (page.inner_text("h1"), page.inner_text("#standing")) == (
        "left Cancelled",
        "Cancelled on 2024-02-18: Too dear.",
    )


def test_signing_in_keeps_a_deep_link_and_work_goes_under_the_name_that_the_proxy_gives(shop, page):
    token = "a+token/of=some&length"
    console = opened(shop, page, "customer?id=c1", console_token=token, console_user_header="X-Forwarded-User")
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    for attempt, words in (("wrong", "That token is not right."), (token, "Person 1")):
        page.fill("[name=token]", attempt)
        page.click("button")
        assert words in page.inner_text("main")
    assert page.url == f"{console.url}customer?id=c1"
    assert (len(addresses) > 2, [each for each in addresses if "token" in each]) == (True, [])
    page.goto(f"{console.url}?stage=lapsed&token={token}")
    assert page.url == f"{console.url}?stage=lapsed"

    page.set_extra_http_headers({"X-Forwarded-User": "<b>kim</b>@example.com"})
    page.goto(f"{console.url}customer?id=c1")
    assert page.locator("[name=by]").count() == 0
    page.click("#save")
    assert "By <b>kim</b>@example.com." in page.inner_text("#history")

"""A sales team's week in a browser: ringing down the list, recording losses, and the manager's page."""

import json

from churn_core.progress import unwatched
from tests.churnwatch.console.test_pages import CUT_OFF, exported
from tests.churnwatch.console.test_work import post
from tests.churnwatch.console.test_worklist_tasks import detail, opened, said, tick, ticked
from tests.harness.events import event, log_of, regular
from trainer.history.checkpoint import Checkpoints
from trainer.imports.importing import import_history

TOKEN, TEAM_TOKEN = "the-managers-own-token", "the-token-of-the-team"


def load(shop, events):
    import_history(log_of(events), shop.settings, unwatched, print, confirmed=True)


def press(page, selector):
    with page.expect_event("load"):
        page.click(selector)


def names(page):
    return page.locator(".who bdi:not(.phone)").all_inner_texts()


def test_ticks_and_a_note_stay_until_they_are_used_or_cleared_and_a_save_keeps_its_place(shop, page):
    opened(shop, page)
    tick(page, "c1", "c2")
    page.fill("[name=note]", "Left a message")
    press(page, "text=Next")
    tick(page, "c60")
    assert (page.inner_text("#save"), page.inner_text("#elsewhere")) == ("Save for 3", "2 not on this page")
    press(page, "text=Person 61")
    press(page, ".links >> text=Worklist")
    assert (ticked(page), page.input_value("[name=note]")) == (["c60"], "Left a message")
    press(page, "#save")
    assert (said(page), ticked(page), page.is_visible("#save")) == ("Marked 3 customers as contacted.", [], False)

    page.check("[name=everyone]")
    press(page, "text=Person 61")
    page.go_back()
    page.wait_for_selector("text=Save for 72")
    page.click("#untick")
    page.reload()
    assert (ticked(page), page.input_value("[name=note]")) == ([], "")

    press(page, "text=Previous")
    row = page.locator("tbody tr").nth(30)
    row.locator("input").check()
    place = page.evaluate("scrollY")
    for button, words in (("#save", "Marked 1 customer as contacted."), ("text=Undo", "Undone for 1 customer.")):
        press(page, button)
        box = page.locator(".saved").bounding_box()
        assert (said(page), page.evaluate("scrollY"), 0 < box["y"] + box["height"] <= 861) == (words, place, True)
    assert (place > 1000, page.trouble) == (True, [])


def test_a_snooze_is_checked_again_and_cancel_loses_nothing_and_the_rest_can_be_snoozed(shop, page):
    load(shop, [*regular("soon", 73, orders=4), *regular("later", 99, every=20, orders=4)])
    console = opened(shop, page, "?stage=current&sort=days_left")
    tick(page, "soon", "c1")
    page.goto(console.url + "?q=late")
    tick(page, "later")
    page.check("[value=snoozed]")
    page.fill("[name=note]", "On holiday")
    press(page, "#save")
    assert "too late for 1 of 3" in page.inner_text("#ask")
    page.select_option("[name=days]", "14")
    press(page, "text=Snooze all 3")
    assert "too late for 2 of 3" in page.inner_text("#ask")
    press(page, "text=Cancel")
    assert (page.inner_text("#save"), page.input_value("[name=note]")) == ("Save for 3", "On holiday")
    press(page, "#save")
    press(page, "text=Snooze only the others")
    assert [detail(console, each)["work"] for each in ("soon", "c1", "later")] == ["open", "snoozed", "snoozed"]
    assert detail(console, "c1")["actions"][0]["note"] == "On holiday"


def test_it_asks_for_a_name_and_about_the_hold_out_and_says_when_a_sign_in_has_ended(shop, page):
    load(shop, [each for n in range(20) for each in regular(f"n{n}", 99)])
    shop.run("policy", "set", "holdout_share=0.5")
    console = opened(shop, page, f"?token={TOKEN}", name="", console_token=TOKEN)

    def actions(customer):
        return [(each.kind, each.by, each.text) for each in shop.store.work.read([customer]).get(customer, [])]

    tick(page, "c1")
    page.fill("[name=note]", "Rang twice")
    page.context.clear_cookies()
    press(page, "#save")
    assert ("Your sign-in has ended, so that was not saved." in page.inner_text("main"), actions("c1")) == (True, [])
    page.fill("[name=token]", TOKEN)
    press(page, "button")
    press(page, "#save")
    assert ("What is your name?" in page.inner_text("#ask"), actions("c1")) == (True, [])
    page.fill("[name=by]", "Kim")
    press(page, "#ask button")
    assert actions("c1") == [("contacted", "Kim", "Rang twice")]

    page.goto(f"{console.url}?q=n1&list=1")
    press(page, "tr:has(.held_out) a")
    held_out = page.input_value(".work [name=id]")
    press(page, "#save")
    assert ("The hold-out has this customer." in page.inner_text("#ask"), actions(held_out)) == (True, [])
    press(page, "text=Save anyway")
    assert (actions(held_out), page.trouble) == ([("contacted", "Kim", "")], [])


def test_assignments_that_are_undone_in_any_order_give_the_first_owner_back(shop, page):
    console = opened(shop, page)
    for customer, order in (("c0", ("Anna", "Ben")), ("c1", ("Ben", "Anna"))):
        for owner in ("Anna", "Ben"):
            post(console.port, {"action": "assigned", "customer_ids": [customer], "owner": owner})
        page.goto(f"{console.url}customer?id={customer}")
        owners = []
        for owner in order:
            press(page, f"[aria-label^='Undo: Assigned to {owner}']")
            owners.append(detail(console, customer)["owner"])
        assert owners == [order[1], "=Sam<b>"]


def test_the_list_has_phone_numbers_filters_by_consent_and_finds_people_as_they_are_typed(shop, page):
    people = {
        "c1": {
            "name": "Pat O\N{RIGHT SINGLE QUOTATION MARK}Brien",
            "phone": "(555) 123 4567",
            "marketing_consent": "yes",
        },
        "c2": {"name": "Ann Lee", "phone": "+44 20 7946 0958", "marketing_consent": "no"},
    }
    load(shop, [*(event(each, 2, "details", details=people[each]) for each in people), *regular("1078", 99)])
    console = opened(shop, page)
    pat = people["c1"]["name"]
    assert page.get_attribute("text=(555) 123 4567", "href") == "tel:5551234567"
    assert "Has refused marketing" in page.inner_text("tr:has-text('Ann Lee')")
    for consent, count, has_pat, has_ann in (
        ("yes", 1, True, False),
        ("no", 1, False, True),
        ("not_refused", 74, True, False),
    ):
        page.select_option("[name=consent]", consent)
        press(page, "#filter")
        assert (len(exported(page)), pat in names(page), "Ann Lee" in names(page)) == (count, has_pat, has_ann)
    post(console.port, {"action": "contacted", "customer_ids": ["c3"], "note": "Wants cheaper pallets"})
    for search, found in (
        ("o'brien", pat),
        ("Lee, Ann", "Ann Lee"),
        ("555-123-4567", pat),
        ("020 7946 0958", "Ann Lee"),
        ("#1078", "1078"),
        ("PALLETS", "Person 3"),
    ):
        page.fill("[name=q]", search)
        press(page, "#search")
        assert (search, names(page)) == (search, [found])
    assert "Wants cheaper pallets" in page.inner_text("td.why")


def test_the_team_records_losses_and_only_the_manager_edits_the_reasons_and_addresses(shop, page):
    def table(name):
        return [row.split("\t") for row in page.locator(f"#{name} tbody tr").all_inner_texts()]

    console = opened(shop, page, f"team?token={TOKEN}", console_token=TOKEN, console_team_token=TEAM_TOKEN)
    assert page.text_content("#team-token code") == TEAM_TOKEN
    page.fill("[name=lost_reasons]", "Price\n\n<b>Shut</b>\nprice ")
    page.fill("[type=email]", "sam@shop.example")
    press(page, "#choices button")
    assert (said(page), shop.store.team.read().addresses) == ("Saved.", {"=Sam<b>": "sam@shop.example"})
    press(page, "text=Sign out")

    page.goto(f"{console.url}?token={TEAM_TOKEN}")
    tick(page, "c0", "c20")
    page.check("[value=lost]")
    press(page, "#save")
    page.select_option("[name=reason]", "<b>Shut</b>")
    press(page, "#ask button")
    assert said(page) == "Marked 2 customers as lost."
    bearer = {"Authorization": f"Bearer {TEAM_TOKEN}"}
    post(console.port, {"action": "lost", "customer_ids": ["c1"], "reason": "Price"}, **bearer)
    post(console.port, {"action": "contacted", "customer_ids": ["c2"]}, **bearer)
    press(page, ".links >> text=Team")
    assert (TEAM_TOKEN in page.content(), page.locator("#choices").count()) == (False, 0)
    assert page.request.post(f"{console.url}team", form={"lost_reasons": "x"}, headers=bearer).status == 403
    assert table("owners") == [["=Sam<b>", "6", "1", "0", "2"], ["No owner", "65", "0", "0", "1"]]
    (shut, price) = table("lost")
    assert ([shut[:2], price[:2]], float(shut[2].replace(",", "")) > float(price[2].replace(",", ""))) == (
        [["<b>Shut</b>", "2"], ["Price", "1"]],
        True,
    )
    page.set_viewport_size({"width": 320, "height": 740})
    assert page.evaluate(CUT_OFF) == []
    for link, count in page.eval_on_selector_all("main td a", "links => links.map(a => [a.href, a.innerText])"):
        page.goto(link)
        assert page.inner_text("[data-figure=customers]") == count

    # The losses and the manager's choices outlive Redis, and an order reopens a case.
    Checkpoints(shop.settings.data_dir).update(shop.store)
    shop.store.redis.client.delete(*shop.store.redis.client.keys(f"{shop.settings.group}:*"))
    shop.run("rebuild")
    load(shop, [event("c0", 100.5)])
    team = json.loads(page.request.get(f"{console.url}api/team", headers=bearer).text())
    assert [(each["reason"], each["total"]["customers"]) for each in team["lost_reasons"]] == [
        ("Price", 1),
        ("<b>Shut</b>", 1),
    ]
    assert (shop.store.team.read().lost_reasons, page.trouble) == (("Price", "<b>Shut</b>"), [])


def test_a_team_token_needs_another_token_beside_it(site):
    for tokens in ({}, {"console_token": TEAM_TOKEN}):
        assert "must differ" in site.run("console", check=False, console_team_token=TEAM_TOKEN, **tokens).stderr

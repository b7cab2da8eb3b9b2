import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jsonschema
import msgspec

from churn_core.events.notes import Note
from churn_core.progress import unwatched
from churn_core.times import format_date
from churn_io.customers.people import add_notes
from churn_io.store.registry import Decision
from churnwatch.report.results_table import show_results
from tests.churnwatch.console.test_pages import CUT_OFF, SMALLEST_TEXT
from tests.harness.campaigns import campaign_shop
from tests.harness.events import alias, an_alert, day, event, log_of, regular, till
from trainer.evaluation.outcomes import measure_outcomes
from trainer.history.archive import Archive
from trainer.history.archiver import archive_now
from trainer.history.checkpoint import Checkpoints
from trainer.history.rebuilding import rebuild
from trainer.imports.importing import import_history

AWKWARD = "<img src=x onerror=alert(1)>" + "long" * 40


def imported(site, model_dir, events):
    site.create_topics()
    site.publish(model_dir)
    import_history(log_of(events), site.settings, unwatched, print)
    return Archive(site.settings)


def beside_the_browser(job, *arguments):
    """The browser's driver has this thread's event loop."""
    with ThreadPoolExecutor() as pool:
        pool.submit(job, *arguments).result()


def enter_cost(page, place, text):
    with page.expect_navigation():
        page.fill(f"#campaign-{place} [name=cost]", text)
        page.keyboard.press("Enter")


def archive_a_campaign(site, model_dir):
    """Of 60 alerted, 40 are contacted under their old ids, and 30 of those come back. So do 10 of 40 held out."""
    events = [event(f"c{n}", 90) for n in range(100)] + till(100, 125)
    events += [event(f"c{n}", 110, amount=1_000_000) for n in (*range(30), *range(90, 100))]
    events += [alias(f"old{n}", f"c{n}", 95) for n in range(40)]
    events += [event(f"old{n}", 102, "contacted", campaign=AWKWARD, note="a private note") for n in range(40)]
    archive = imported(site, model_dir, [*events, event("c99", 103, "contacted")])
    archive.add_alerts([an_alert(f"c{n}", held_out=n >= 60) for n in range(100)])
    return archive


def assert_fits_phone_and_paper(page):
    page.set_viewport_size({"width": 320, "height": 740})
    assert (page.evaluate(CUT_OFF), page.evaluate(SMALLEST_TEXT) >= 12) == ([], True)
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate(CUT_OFF) == []
    page.emulate_media(media="screen")


def test_results_go_from_the_archive_to_the_page_the_api_and_the_terminal(site, model_dir, page, capsys):
    outcomes = measure_outcomes(site.store, archive_a_campaign(site, model_dir))
    console = site.start("console").ready("/healthz")
    page.goto(f"http://127.0.0.1:{console.port}/results")
    assert page.locator("#outcomes .returned dd").all_inner_texts()[:2] == ["50.0%\nof 60", "25.0%\nof 40"]
    assert page.locator(".campaign h3").all_inner_texts() == ["No campaign named Not proof", f"{AWKWARD} Did better"]
    assert "The second is only of the 40 who had an open alert" in page.inner_text("#campaign-2 .two-shares")
    assert "Waiting will not" in page.inner_text("#campaign-1")
    assert page.locator(".campaign .measures p b").all_inner_texts() == ["+20", "+20,000,000"]
    for cost, gain in (("500000", "+19,500,000"), ("25000000.25", "\N{MINUS SIGN}5,000,000")):
        enter_cost(page, 2, cost)
        assert page.inner_text("#campaign-2 .cost b") == gain
    # Forty more get the same offer with no alert, so half of its cost is not about those who were compared.
    add_notes(site.store, [Note(f"c{n}", "contacted", AWKWARD, day(102)) for n in range(40, 80)], {})
    page.fill("#campaign-2 [name=margin]", "30")
    enter_cost(page, 2, "500000")
    assert page.locator(".cost b").all_inner_texts() == ["+5,750,000"]
    assert ("anyway: 1." in page.inner_text("#leak"), page.locator("#plan").count(), page.trouble) == (True, 0, [])
    assert_fits_phone_and_paper(page)

    answer, described = (console.get(path)[1] for path in ("/api/results", "/openapi.json"))
    responses = json.loads(described)["paths"]["/api/results"]["get"]["responses"]
    jsonschema.validate(json.loads(answer), responses["200"]["content"]["application/json"]["schema"])
    assert (json.loads(answer)["results"]["campaigns"][1]["customers"], "private" in answer) == (40, False)
    show_results(outcomes.results)
    assert "75% v 25%" in capsys.readouterr().out

    site.store.control.save_outcomes(campaign_shop(0, shares=(0,)).judge(holdout_share=0))
    page.reload()
    assert "this is not proof" in page.inner_text("#outcomes")
    assert page.inner_text("#plan code").startswith("churnwatch policy set holdout_share=0.")
    assert_fits_phone_and_paper(page)


def test_a_campaign_shows_at_once_with_its_list_then_gets_raw_figures_and_keeps_its_cost(site, model_dir, page):
    events = [e for number in range(8) for e in regular(f"c{number}", 95, orders=4)] + till(98, 100)
    events += [event("stranger", 97, "contacted", campaign="Spring & co"), event("visitor", 90, "login")]
    events += [event(each, 97, "contacted", campaign="Spring & co") for each in ("c0", "visitor")]
    archive = imported(site, model_dir, events)
    site.store.control.change_policy({"holdout_share": 0.5})
    url = f"http://127.0.0.1:{site.start('console').ready('/healthz').port}"
    for action, ids, campaign in (
        ("contacted", ["c0", "c1", "c4"], "Spring & co"),
        ("contacted", ["c2", "c3"], "spring  & CO"),
        ("reopened", ["c4"], ""),
        ("contacted", ["c5"], ""),
        ("contacted", ["c7"], "-"),
        ("contacted", ["c6"], "A mistake"),
        ("reopened", ["c6"], ""),
    ):
        assert page.request.post(
            f"{url}/api/work", data={"action": action, "customer_ids": ids, "campaign": campaign}
        ).ok

    def card(name):
        page.goto(f"{url}/results")
        return page.locator(".campaign", has=page.locator("h3", has_text=name))

    dates = f"{format_date(day(97))} to {format_date(site.clock())}"
    assert card("Spring").locator(".about").inner_text() == f"{dates} · 4 customers"
    assert page.locator(".campaign").count() == page.locator(".to-come").count() == 3
    for name, ids in (("Spring", ["c0", "c1", "c2", "c3"]), ("No campaign named", ["c5"]), ("-", ["c7"])):
        card(name).locator(".about a").click()
        page.wait_for_load_state()
        assert sorted(page.locator(".who a").all_inner_texts()) == ids

    beside_the_browser(archive_now, archive, site.settings)
    archive.add(log_of([event(each, 103, amount=70) for each in ("c1", "c2", "c4")] + till(101, 104)))
    measure_outcomes(site.store, archive)
    assert "Of all 4 contacted, 2 (50%) came back so far, and they spent 140.00 in all." in card("Spring").inner_text()
    assert page.locator(".to-come").count() == 0

    listed = {each["name"]: each["raw"]["customers"] for each in page.request.get(f"{url}/api/campaigns").json()}
    assert listed == {"Spring & co": 4, "": 1, "-": 1}

    place = card("Spring").get_attribute("id").removeprefix("campaign-")
    enter_cost(page, place, "1,250")
    assert "Is the cost 1250 or 1.250?" in page.inner_text("main")
    page.go_back()
    enter_cost(page, place, "250,50")
    assert_fits_phone_and_paper(page)
    for campaign, cost in (("Spring & co", "nan"), ("Spring & co", "-1"), ("Spring & co", "ten"), ("A mistake", "5")):
        assert page.request.post(f"{url}/results", params={"campaign": campaign}, form={"cost": cost}).status == 400
    Checkpoints(site.settings.data_dir).update(site.store)
    site.store.redis.client.delete(*site.store.redis.client.scan_iter(f"{site.settings.group}:*"))
    beside_the_browser(rebuild, site.settings, unwatched)
    assert "It cost 250.50, or 62.62 for each one contacted." in card("Spring").inner_text()
    enter_cost(page, place, "")
    beside_the_browser(rebuild, site.settings, unwatched)
    assert "It cost" not in card("Spring").inner_text()


def test_the_model_page_gives_one_figure_for_the_live_model_and_no_jargon(site, model_dir, page):
    site.publish(model_dir)
    store = site.store
    tested = {"auc": 0.7184, "baseline_auc": 0.66, "live_auc": 0.7, "ece": 0.031, "held_out": 1200}
    tested |= {"leavers": 300, "alerts": 200, "precision": 0.6, "mean_risk": 0.58}
    bundle = store.registry.bundle(store.control.read().model.live)
    card = msgspec.structs.replace(bundle.card, version=f"tested-{bundle.card.version}", metrics=tested)
    store.registry.add(replace(bundle, card=card))
    store.registry.go_live(Decision(card.version, "published", "no worse than the baseline.", tested))
    store.registry.note(Decision("later", "refused", "its AUC is 0.02 below the live model's.", {"auc": 0.61}))
    page.goto(f"http://127.0.0.1:{site.start('console').ready('/healthz').port}/model")
    assert "Can you trust it? Yes." in page.inner_text("#trust")
    assert "tested on 1,200 customers, of whom 300 left" in page.inner_text("#trust")
    assert re.findall(r"\d+%", page.inner_text("#trust")) == ["72%", "50%", "66%"]
    assert page.locator("#refreshes .marked td").all_inner_texts()[1:4] == [
        "Put to work, and in use now", "72%", "66%",
    ]  # fmt: skip
    assert "Not used\t61%" in page.inner_text("#refreshes")
    assert not re.search("AUC|ECE|[Bb]aseline|gru", page.inner_text("main").partition("Analysts call")[0])
    assert_fits_phone_and_paper(page)

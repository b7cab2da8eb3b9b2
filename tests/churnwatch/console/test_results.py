import json

import jsonschema

from churnwatch.terminal_views import show_results
from tests.churnwatch.console.test_pages import CUT_OFF, SMALLEST_TEXT
from tests.harness.campaigns import campaign_shop
from tests.harness.events import alias, an_alert, event, log_of, till
from trainer.evaluation.outcomes import measure_outcomes
from trainer.history.archive import Archive

AWKWARD = "<img src=x onerror=alert(1)>" + "long" * 40


def archive_a_campaign(site):
    """Of 60 alerted, 40 are contacted under their old ids, and 30 of those come back. So do 10 of 40 held out."""
    events = [event(f"c{n}", 90) for n in range(100)] + till(100, 125)
    events += [event(f"c{n}", 110, amount=1_000_000) for n in (*range(30), *range(90, 100))]
    events += [alias(f"old{n}", f"c{n}", 95) for n in range(40)]
    events += [event(f"old{n}", 102, "contacted", campaign=AWKWARD, note="a private note") for n in range(40)]
    archive, log = Archive(site.settings), log_of([*events, event("c99", 103, "contacted")])
    archive.add(log)
    archive.add_alerts([an_alert(f"c{n}", held_out=n >= 60) for n in range(100)])
    return archive


def assert_fits_phone_and_paper(page):
    page.set_viewport_size({"width": 360, "height": 740})
    assert (page.evaluate(CUT_OFF), page.evaluate(SMALLEST_TEXT) >= 12) == ([], True)
    page.set_viewport_size({"width": 700, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate(CUT_OFF) == []
    page.emulate_media(media="screen")


def test_results_go_from_the_archive_to_the_page_the_api_and_the_terminal(site, page, capsys):
    outcomes = measure_outcomes(site.store, archive_a_campaign(site))
    console = site.start("console").ready("/healthz")
    page.goto(f"http://127.0.0.1:{console.port}/results")
    assert page.locator("#outcomes .returned dd").all_inner_texts()[:2] == ["50.0%\nof 60", "25.0%\nof 40"]
    assert page.locator(".campaign h3").all_inner_texts() == ["No campaign named Not proof", f"{AWKWARD} Did better"]
    assert page.locator(".campaign p b").all_inner_texts() == ["+20", "+20,000,000"]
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

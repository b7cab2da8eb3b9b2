"""The overview in a real browser: every figure leads to a list that adds up to it."""

import re
from concurrent.futures import ThreadPoolExecutor

from churn_core.model.bundle import Bundle
from churn_core.progress import unwatched
from churn_io.bundles import write_bundle
from churn_io.clock import wall_clock
from tests.harness.events import day, event, log_of, regular, shop, till, when
from tests.harness.installation import wait_for
from tests.harness.subscribers import subscribers
from trainer.imports.importing import import_history

FIGURES = """() => [...document.querySelectorAll("[data-total]")].map(link => [link.href, {
    customers: Number(link.dataset.total).toLocaleString("en"),
    ...Object.fromEntries([...link.querySelectorAll("[data-figure]")].map(el => [el.dataset.figure, el.innerText])),
}])"""


def load(site, model, events, **policy):
    site.create_topics()
    site.publish(model)
    import_history(log_of(events), site.settings.model_copy(update=policy), unwatched, print)
    return f"http://127.0.0.1:{site.start('console').ready('/healthz').port}/overview"


def settle(site):
    """Playwright keeps an event loop running in this thread, so the wait needs another."""
    with ThreadPoolExecutor() as threads:
        threads.submit(site.settle).result()


def assert_each_figure_is_its_lists(page, url):
    page.goto(url)
    figures = page.evaluate(FIGURES)
    assert sum(shown["customers"] != "0" for _, shown in figures) >= 6
    for link, shown in figures:
        page.goto(link)
        assert {name: page.inner_text(f"#total [data-figure={name}]") for name in shown} == shown, link
    page.goto(url)


def test_a_shops_figures_add_up_and_last_week_stays_as_it_was_through_a_new_policy_and_a_rebuild(site, model_dir, page):
    events = sorted(shop(500, days=130, seed=3) + till(118, 130), key=when)
    history = [each for each in events if when(each) < day(120)]
    last_seen = {each["customer_id"]: when(each) for each in history}
    regions = [
        event(name, 0, "details", details={"region": "north" if at < day(110) else "south"})
        for name, at in last_seen.items()
    ]
    url = load(site, model_dir, history + regions, threshold=0.5, holdout_share=0.1)
    page.goto(url)
    assert "are estimates" in page.inner_text("#caveats")
    assert page.inner_text("#segments tbody tr").startswith("region: north")
    shown_then = page.locator("#weeks tbody tr").first.inner_text()

    page.click(".links >> text=Revenue")
    assert "too short to check" in page.inner_text("#outlooks .tile >> nth=1")
    page.select_option("[name=by]", "region")
    page.click("form.by button")
    page.wait_for_url("**by=region*")
    assert sorted(page.locator("#cohort-table td.words").all_inner_texts()) == ["north", "south"]
    page.click("#lists >> text=First-time buyers")
    assert page.inner_text("td.why").startswith("First order ")

    site.worker()
    site.send([each for each in events if day(120) <= when(each) <= day(127)])
    settle(site)
    site.run("policy", "set", "threshold=0.3")
    settle(site)
    assert_each_figure_is_its_lists(page, url)
    assert "The hold-out is not in these figures." in page.inner_text("#caveats")
    assert "The policy changed since 2024-04-29" in page.inner_text("#caveats")
    assert page.locator("#weeks tbody tr").nth(1).inner_text() == shown_then

    trainer = site.start("trainer", archive_every="1s", refresh_every="3650d").ready()
    wait_for(lambda: "2024-05-07" in site.store.figures.days(), lambda: trainer.log)
    days = site.store.figures.days()
    wait_for(
        lambda: "2024-05-07" in (site.settings.data_dir / "checkpoint.json").read_text().partition('"days"')[2],
        "a copy",
    )
    wait_for(lambda: site.store.figures.cohorts("").as_of.startswith("2024-05-07"), lambda: trainer.log)
    trainer.kill()
    site.store.redis.client.delete(*site.store.redis.client.keys(f"{site.settings.group}:*"))
    site.run("rebuild")
    assert site.store.figures.days().keys() == days.keys()
    assert site.store.figures.cohorts("region").as_of.startswith("2024-05-07")
    page.goto(url)
    assert page.locator("#weeks tbody tr").nth(1).inner_text() == shown_then


def test_mondays_figures_outlast_an_upload_and_a_larger_hold_out_and_the_weeks_first_return_counts(
    site, model_dir, page
):
    def upload(first, last):
        import_history(
            log_of([each for each in events if day(first) <= when(each) < day(last)]), site.settings, unwatched, print
        )

    events = shop(300, days=130, seed=3) + till(118, 127.5)
    # They are at risk on day 120, and order again just inside the next week, and once more after that.
    events += [*regular("back", 103), event("back", 120.6), event("back", 124)]
    url = load(site, model_dir, [each for each in events if when(each) < day(120.55)], threshold=0.3)
    page.goto(url)
    assert page.locator("#stages .tile >> nth=3").inner_text().count(" of revenue at risk") == 1
    assert re.fullmatch(r"[\d,]+\.\d\d", page.inner_text("#stages [data-figure=value_at_risk] >> nth=1"))
    moves, stages = (page.locator(f"#{name} .tile > b").all_inner_texts() for name in ("moves", "stages"))
    weeks = page.locator("#weeks tbody tr").all_inner_texts()

    site.worker()
    settle(site)
    upload(120.55, 127.51)
    settle(site)
    page.goto(url)
    assert page.locator("[data-last-week]").all_inner_texts() == [f"Last week: {count}" for count in moves]
    assert re.findall(r"from (\d+)", page.inner_text("#stages")) == stages
    assert page.locator("#weeks tbody tr").all_inner_texts()[1:] == weeks[:-1]
    page.click("#moves >> text=Came back")
    assert "back" in page.locator(".who a").all_inner_texts()

    site.run("policy", "set", "holdout_share=0.3")
    settle(site)
    page.goto(url)
    assert "\N{MINUS SIGN}" not in page.inner_text("#stages")
    assert "The hold-out went from 0% to 30% since 2024-04-30" in page.inner_text("#caveats")


def test_subscribers_get_their_own_words_and_their_revenue_includes_the_hold_out(site, subscription_model, page):
    write_bundle(Bundle.of(subscription_model, wall_clock()), site.folder / "model")
    events = [each | {"amount": 100 * each.get("amount", 0)} for each in subscribers(400).events]
    site.settings = site.settings.model_copy(update={"currency": "SEK"})
    url = load(site, site.folder / "model", events, holdout_share=0.2)
    assert_each_figure_is_its_lists(page, url)
    text = page.inner_text("main").partition("Overview")[2]
    assert all(words in text for words in ("Cancelled", "Gross revenue retention", "The hold-out is in these figures."))
    assert not any(word in text.lower() for word in ("lapsed", "order", "customer"))
    in_stages = sum(int(tile.get_attribute("data-total")) for tile in page.locator("#stages a").all()[:4])
    assert int(page.locator("#retention a").first.get_attribute("data-total")) > in_stages
    page.set_viewport_size({"width": 320, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    page.click(".links >> text=Revenue")
    text = page.inner_text("main").partition("Revenue")[2]
    assert ("Do new subscribers stay?" in text, "order" in text, "SEK" in text) == (True, False, True)

import json
import os
from dataclasses import replace

import pytest
from typer import Typer
from typer.testing import CliRunner

from churnwatch.cli.offline import backtest
from churnwatch.policy import read_changes
from tests.harness.events import shop, write_jsonl
from trainer.fitting.training import recipe_for

A4_PIXELS = 718
"""The width of a sheet, less margins of a centimetre."""


@pytest.fixture(scope="module")
def backtested(tmp_path_factory):
    """The command's JSON and its page, for a shop whose ids and event types are hostile."""
    folder = tmp_path_factory.mktemp("report")
    events = [
        {**e, "type": e["type"].replace("complaint", "<img src=x onerror=alert(1)>")} for e in shop(500, prefix="<b>")
    ]
    arguments = ["--methods", "attention_rnn,recency,cadence", "--capacity", 15, "--report", "report.html", "--json"]
    command = Typer()
    command.command()(backtest)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name in [name for name in os.environ if name.startswith("CHURNWATCH_")]:
            patch.delenv(name)
        patch.setattr("trainer.fitting.descent.EVENTS_PER_STEP", 600)
        patch.setattr("trainer.fitting.descent.CUTOFFS_PER_STEP", 512)
        patch.setattr("trainer.backtest.history.recipe_for", lambda *given: replace(recipe_for(*given), steps=60))
        orders = write_jsonl(folder / "orders.jsonl", events)
        printed = CliRunner().invoke(command, list(map(str, [orders, *arguments])), catch_exceptions=False).stdout
    return json.loads(printed), (folder / "report.html").as_uri()


@pytest.fixture
def report(backtested, page):
    page.goto(backtested[1])
    return page


def test_the_command_judges_lapses_and_advises_a_policy_that_keeps_to_the_capacity(backtested):
    result, _ = backtested
    assert (result["churn"], result["in_time_days"]) == ("lapse", 7)
    assert result["methods"]["attention_rnn"]["active"]["auc"] > 0.8
    assert read_changes(result["advice"].split()[3:]) == {"threshold": 0, "alerts_per_week": 15}
    (higher,) = (row for row in result["thresholds"] if row["threshold"] == result["threshold_for_capacity"])
    advised, auto = result["advised"]["buyers"]["repeat"], result["thresholds"][0]["buyers"]["repeat"]
    assert 12 <= advised["alerts_a_week"] <= 16 < auto["alerts_a_week"]
    assert higher["buyers"]["repeat"]["alerts_a_week"] <= 15
    assert advised["warned_value"] > result["advised"]["by_value"]["warned_value"]
    assert f"instead gave a warned value of {higher['buyers']['repeat']['warned_value']:.0%}." in result["verdict"]
    assert {"auto", "rule_days", "rule", "own_gap", "by_value"} < set(higher)


def test_the_page_opens_with_the_verdict_and_the_command_that_applies_it(backtested, report):
    result, threshold = backtested[0], f"{backtested[0]['threshold']:g}"
    assert (
        " ".join(report.inner_text(".verdict").split())
        == f"{result['verdict']} To get these alerts: {result['advice']}"
    )
    assert result["verdict"].startswith("With the default policy and a limit of 15 a week")
    assert report.locator(".marked").nth(1).inner_text().startswith("auto, at most 15 a week")
    assert f"Confusion matrix: attention_rnn at a risk of {threshold}\n" in report.inner_text("main")
    assert "In time means at least 7 days" in report.inner_text("main")


def test_the_page_needs_nothing_else_and_users_text_stays_text(report):
    assert "Customer <b>" in report.inner_text("main")
    assert "Events: <img src=x" in report.inner_text("main")
    assert (len(report.fetched), report.trouble) == (1, [])


def test_on_a_phone_every_chart_is_readable_and_has_units_and_a_legend(report):
    report.set_viewport_size({"width": 360, "height": 740})
    assert report.evaluate("document.documentElement.scrollWidth") == 360
    assert min(report.locator("svg text").evaluate_all("all => all.map(t => t.getBoundingClientRect().height)")) >= 12
    assert report.locator("figure").count() == 11
    for figure in report.locator("figure").all():
        assert all(figure.locator(part).first.inner_text() for part in (".x-label", ".y-label", ".key"))


def test_on_a_phone_the_keyboard_scrolls_a_wide_table(report):
    report.set_viewport_size({"width": 360, "height": 740})
    report.keyboard.press("Tab")
    report.keyboard.press("ArrowRight")
    assert report.wait_for_function("document.querySelector('.scroll').scrollLeft").json_value() > 0


def test_in_print_no_table_is_wider_than_its_card(report):
    report.emulate_media(media="print")
    report.set_viewport_size({"width": A4_PIXELS, "height": 1000})
    overhangs = report.locator(".scroll").evaluate_all("all => all.map(box => box.scrollWidth - box.clientWidth)")
    assert overhangs == [0] * 5

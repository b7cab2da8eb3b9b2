import json
import subprocess

import numpy as np
import pytest

from churn_core.alerts.alert import RAISED
from churn_core.alerts.policy import Policy
from churn_core.progress import unwatched
from churn_core.times import parse_iso
from churn_io.settings import Settings
from churnwatch.demo.processes import churnwatch_command
from tests.harness.events import day, event, log_of, shop, when, write_jsonl
from tests.harness.monitor import Monitor
from tests.harness.subscribers import subscribers
from trainer.backtest.comparison import Answers, verdict
from trainer.backtest.history import Plan, backtest
from trainer.backtest.methods import OURS, RIVALS, networks
from trainer.backtest.replay import raises
from trainer.fitting import descent


@pytest.fixture
def small_fits(monkeypatch):
    for module, name, value in [
        (descent, "EVENTS_PER_STEP", 200),
        (descent, "CUTOFFS_PER_STEP", 256),
        (descent, "PATIENCE", 1),
        (networks, "STEPS", 20),
    ]:
        monkeypatch.setattr(module, name, value)


def test_changing_events_after_the_cutoff_changes_no_prediction_of_any_method(small_fits):
    events = shop(150, days=120)
    other_future = [e for e in events if when(e) < day(100)] + [
        event(f"c{n}", 100 + n % 20, kind, amount=999, traits={"plan": "leaked"})
        for n in range(0, 300, 2)
        for kind in ("order", "new_type", "profile")
    ]
    first, second = (
        backtest(log_of(each), day(120), Settings(horizon="20d"), Plan(day(100), replay=False), unwatched).answers
        for each in (events, other_future)
    )
    assert set(first.risks) == {OURS, *RIVALS}
    assert (first.churned != second.churned).any()
    for name, risk in first.risks.items():
        assert risk.tolist() == second.risks[name].tolist(), name
        assert len(np.unique(risk)) > 1, name


def test_a_method_that_cannot_be_fitted_says_why_and_the_rest_go_on():
    plan = Plan(methods=["bg_nbd", "logistic", "cox"], folds=2)
    result = backtest(log_of(subscribers(800).events), day(360), Settings(churn="cancel"), plan, unwatched)
    assert result.answers.failures == {"bg_nbd": "it predicts orders, not cancellations"}
    assert result.cutoffs == [day(330), day(315)]
    assert result.figures["active"]["logistic"].auc > 0.55


def test_thin_data_gets_a_verdict_too():
    result = backtest(log_of(shop(10)), day(200), Settings(), Plan(), unwatched)
    assert result.verdict.startswith("The data is too thin to judge")


@pytest.mark.parametrize(
    ("our_noise", "standing"), [(0.3, "clearly better than"), (1.0, "level with"), (1.5, "clearly worse than")]
)
def test_the_verdict_says_so_when_we_lose(our_noise, standing):
    rng = np.random.default_rng(1)
    churned = rng.random(1500) < 0.3
    risks = {
        name: 1 / (1 + np.exp(1 - churned - rng.normal(0, noise, 1500)))
        for name, noise in ((OURS, our_noise), ("cox", 1))
    }
    answers = Answers(np.arange(1500), np.zeros(1500, int), np.ones(1500, bool), churned, risks)
    assert f"{standing} the best other method, cox" in verdict(answers, answers.figures(answers.active))


def test_the_replay_raises_whom_the_monitor_raises(settings, model):
    events = shop(200, days=100, seed=4)
    log, monitor = log_of(events), Monitor(settings, model, since=60)
    for today in range(60, 100):
        monitor.ingest([e for e in events if (day(today - 1) if today > 60 else 0) <= when(e) < day(today)])
        monitor.tick(today)
    ((owners, times),) = raises(model, log, [Policy.of(model.card, 0.5)], day(60), day(100), unwatched)
    replayed = {(log.customers[owner], at) for owner, at in zip(owners, times, strict=True)}
    monitored = {(alert.subject, parse_iso(alert.time)) for alert in monitor.alerts if alert.type == RAISED}
    assert len(monitored) > 40
    assert {customer for customer, _ in replayed ^ monitored if not _close(customer, replayed, monitored)} == set()


def _close(customer, replayed, monitored):
    """A timer may fall some hours late, and so into the next day, or past an order or the end."""
    ours, theirs = (sorted(at for who, at in alerts if who == customer) for alerts in (replayed, monitored))
    late = [0 <= later - sooner <= day(1) - day(0) for sooner, later in zip(ours, theirs, strict=False)]
    return all(late) and 0 <= len(ours) - len(theirs) <= 1


def test_the_command_names_a_threshold_and_writes_a_page_that_needs_nothing_else(tmp_path, page):
    events = [
        {**e, "type": e["type"].replace("complaint", "<img src=x onerror=alert(1)>")} for e in shop(400, prefix="<b>")
    ]
    arguments = ["--methods", "attention_rnn,recency,cadence", "--capacity", 20, "--report", "report.html", "--json"]
    command = churnwatch_command("backtest", write_jsonl(tmp_path / "orders.jsonl", events), *arguments)
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert result["methods"]["attention_rnn"]["all"]["auc"] > result["methods"]["attention_rnn"]["active"]["auc"] > 0.8
    (advised,) = (row for row in result["thresholds"] if row["threshold"] == result["threshold_for_capacity"])
    assert advised["buyers"]["all"]["alerts_a_week"] <= 20 < result["thresholds"][1]["buyers"]["all"]["alerts_a_week"]

    page.goto((tmp_path / "report.html").as_uri())
    assert result["verdict"] in page.inner_text(".verdict")
    assert page.locator("h2").first.inner_text() == "Which threshold?"
    assert page.locator("svg").count() == 11
    assert "Customer <b>" in page.inner_text("main")
    assert "Events: <img src=x" in page.inner_text("main")
    assert (len(page.fetched), page.trouble) == (1, [])

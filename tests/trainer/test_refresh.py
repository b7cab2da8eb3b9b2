import pytest

from churn_core.times import DAY
from churn_io.customers.opening import open_store
from churn_io.store.registry import Decision, Registry
from tests.harness.events import day, log_of, shop
from trainer import publishing
from trainer import refresh as refreshing
from trainer.evaluation.later_period import LaterPeriod
from trainer.fitting.candidates import Selection
from trainer.fitting.training import Trained
from trainer.history.archive import Archive
from trainer.refresh import refresh


@pytest.fixture
def attempt(settings, model, model_dir, monkeypatch):
    """Refreshes over a live model. The fit, which other tests cover, gives a model trained beforehand."""
    store, archive = open_store(settings), Archive(settings)
    archive.add_events(log := log_of(shop(300, days=150)))
    publishing.publish(model_dir, settings)

    def run(meanwhile):
        def train(*_, **__):
            meanwhile(store)
            live, end = store.registry.bundle(store.registry.lineage()[0]).load(), day(150)
            period = LaterPeriod(log, end - 30 * DAY, end, live.definition)
            return Trained(live, Selection(None, "", period, None))

        monkeypatch.setattr(refreshing, "train_model", train)
        return refresh(store, archive, settings, lambda *_: None)

    run.store = store
    return run


def test_a_second_trainer_stands_back_while_the_first_is_fitting(attempt):
    second = []
    assert attempt(lambda _: second.append(attempt(lambda _: None))).outcome == "published"
    assert second[0].outcome == "skipped"


def test_a_candidate_is_not_published_over_a_rollback_that_came_during_its_fit(attempt, settings):
    report = attempt(lambda store: publishing.roll_back(store.control.read().model.live, settings))
    assert (report.outcome, attempt.store.control.read().model.pinned) == ("refused", True)


def test_a_run_that_dies_just_before_publishing_leaves_the_live_model_alone(attempt, monkeypatch):
    before = attempt.store.control.read()
    monkeypatch.setattr(Registry, "go_live", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        attempt(lambda _: None)
    assert attempt.store.control.read() == before


def test_successive_rollbacks_go_further_back_and_skip_what_was_refused(settings):
    registry = open_store(settings).registry
    steps = [("a", "published"), ("b", "published"), ("x", "refused"), ("c", "published"), ("b", "rolled back")]
    registry.note(*(Decision(version, outcome, "") for version, outcome in steps))
    assert registry.lineage() == ["a", "b"]

import pytest

from churn_io.store import Store
from churn_io.store.registry import Decision, Registry
from tests.harness.events import log_of, shop
from trainer import publishing
from trainer import refresh as refreshing
from trainer.history.archive import Archive
from trainer.refresh import refresh


@pytest.fixture
def attempt(settings, model, model_dir, monkeypatch):
    """Refreshes over a live model. The fit, which other tests cover, gives a model trained beforehand."""
    store, archive = Store(settings), Archive(settings)
    archive.add_events(log_of(shop(300, days=150)))
    publishing.publish(model_dir, settings)

    def run(meanwhile):
        def train(*_, **__):
            meanwhile(store)
            return store.registry.bundle(store.registry.lineage()[0]).load()

        monkeypatch.setattr(refreshing, "train_model", train)
        return refresh(store, archive, settings, lambda *_: None)

    run.store = store
    return run


def test_a_second_trainer_stands_back_while_the_first_is_fitting(attempt):
    second = []
    assert attempt(lambda _: second.append(attempt(lambda _: None))).outcome == "published"
    assert second[0].outcome == "skipped"


def test_a_candidate_is_not_published_over_a_rollback_that_came_during_its_fit(attempt, settings):
    report = attempt(lambda store: publishing.roll_back(store.control.read().live, settings))
    assert (report.outcome, attempt.store.control.read().pinned) == ("refused", True)


def test_a_run_that_dies_just_before_publishing_leaves_the_live_model_alone(attempt, monkeypatch):
    before = attempt.store.control.read()
    monkeypatch.setattr(Registry, "go_live", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        attempt(lambda _: None)
    assert attempt.store.control.read() == before


def test_successive_rollbacks_go_further_back_and_skip_what_was_refused(settings):
    registry = Store(settings).registry
    steps = [("a", "published"), ("b", "published"), ("x", "refused"), ("c", "published"), ("b", "rolled back")]
    registry.note(*(Decision(version, outcome, "") for version, outcome in steps))
    assert registry.lineage() == ["a", "b"]

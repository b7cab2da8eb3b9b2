import sys

import pytest

from churn_core import definitions
from churn_core.alerts.alert import RAISED
from churn_core.definitions.choice import choose_definition
from churn_core.errors import UserError
from churn_core.model.bundle import Bundle
from churn_core.monitor.customers import Context
from churn_core.monitor.replay import replay
from churn_core.times import DAY, parse_iso
from tests.harness.events import day, event, log_of, shop
from trainer.fitting.fit import Recipe, fit

FIVE_WEEKS = """
import numpy as np

from churn_core.definitions.base import Definition, Words
from churn_core.times import WEEK


class FiveWeeks(Definition):
    words = Words(risk="stay away for five weeks", churned="stayed away for five weeks")

    def lapses_at(self, facts):
        return facts["last_order"] + 5 * WEEK

    def deadline(self, facts, now):
        return np.maximum(self.lapses_at(facts), now)
"""


@pytest.mark.parametrize(
    ("given", "live", "horizon_given", "cancelled", "chosen", "why"),
    [
        ("lapse", "cancel", True, 10, "lapse", "as given"),
        (None, "lapse", True, 10, "lapse", "the live model"),
        (None, None, True, 10, "inactivity", "a horizon was given"),
        (None, None, False, 10, "cancel", "10 customers have cancelled"),
        (None, None, False, 9, "lapse", "the default"),
    ],
)
def test_the_first_rule_that_applies_chooses_and_says_why(given, live, horizon_given, cancelled, chosen, why):
    log = log_of([event(f"c{n}", at, "cancel") for n in range(cancelled) for at in (1, 2)])
    choice = choose_definition(log, given=given, live=live, horizon_given=horizon_given)
    assert choice.kind.name() == chosen
    assert f"`{chosen}`" in str(choice)
    assert why in str(choice)


@pytest.mark.parametrize("name", ["boredom", "base"])
def test_an_unknown_definition_is_refused_with_the_known_ones(name):
    with pytest.raises(UserError, match="knows cancel, inactivity, lapse"):
        choose_definition(log_of([]), given=name, horizon_given=False)


@pytest.fixture
def one_more_file(tmp_path, monkeypatch):
    (tmp_path / "five_weeks.py").write_text(FIVE_WEEKS)
    monkeypatch.setattr(definitions, "__path__", [*definitions.__path__, str(tmp_path)])
    yield
    definitions.definition_named.cache_clear()
    sys.modules.pop("churn_core.definitions.five_weeks", None)


@pytest.mark.usefixtures("one_more_file")
def test_a_new_definition_is_one_file_and_then_trains_is_stored_and_alerts():
    log = log_of(shop(150))
    model = Bundle.of(fit(log, day(150), Recipe("five_weeks", 20, device="cpu", steps=20)).model, 0).load()
    raised = [alert.data for alert in replay(log, Context(model=model), day(150), day(180)) if alert.type == RAISED]
    assert {(data.churn, parse_iso(data.lapses_at) - parse_iso(data.last_order_at)) for data in raised} == {
        ("five_weeks", 35 * DAY)
    }

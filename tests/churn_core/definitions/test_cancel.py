import numpy as np
import pytest

from churn_core.definitions.cancel import Cancel
from churn_core.times import DAY
from tests.churn_core.in_memory import facts_from
from tests.harness.events import event

CANCEL = Cancel(30 * DAY)


def test_where_everyone_is_near_the_base_rate_the_auto_threshold_flags_nobody():
    assert CANCEL.auto_threshold(np.linspace(0.03, 0.05, 101), base_rate=0.04) == 0.08


def test_where_risks_spread_widely_the_auto_threshold_flags_the_top_fifth():
    assert CANCEL.auto_threshold(np.linspace(0, 0.5, 101), base_rate=0.04) == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("story", "has_risk"),
    [(["login"], False), (["signup"], True), (["order", "cancel"], False), (["signup", "cancel", "order"], True)],
)
def test_only_a_running_subscription_has_a_risk(story, has_risk):
    assert CANCEL.has_risk(facts_from([event("c", at, kind) for at, kind in enumerate(story)])) == has_risk

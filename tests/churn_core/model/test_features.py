import numpy as np
import pytest

from churn_core.events.window import Windows
from churn_core.model import features
from churn_core.model.card import Architecture
from tests.churn_core.model.untrained import untrained
from tests.harness.events import event, log_of


def test_running_features_match_their_definitions():
    events = [
        event("c", 0, amount=10),
        event("c", 0.5, amount=5),
        event("c", 2, amount=20),
        event("c", 10, amount=1),
        event("c", 12, "refund", amount=6),
    ]
    sums = untrained(Architecture())[0].states_of(Windows.of(log_of(events)))[0]
    assert sums[[features.SINCE_EVENT, features.SINCE_ORDER, features.TENURE]].tolist() == [0, 2, 12]
    assert sums[[features.ORDERS, features.ORDER_DAYS, features.SPEND]].tolist() == [4, 3, 30]
    assert sums[features.GAP_MEAN] == pytest.approx(np.log([2, 8]).mean())
    assert sums[features.GAP_VARIANCE] == pytest.approx(np.log([2, 8]).var())
    assert sums[features.RECENT_ORDER_DAYS + 1] == pytest.approx(np.exp(-np.array([12, 10, 2]) / 8).sum())

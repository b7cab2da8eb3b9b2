import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from churn_core.alerts.lookahead import RESOLUTION, next_action
from churn_core.alerts.policy import STATUS, Action, Policy, after
from churn_core.events.facts import FACTS
from churn_core.times import DAY
from tests.harness.events import day

SHOP = Policy("inactivity", 20 * DAY, threshold=0.5, high_spend=100)
SUBSCRIPTION = Policy("cancel", 20 * DAY, threshold=0.5, high_spend=100)
CALM = {}
RAISED = {"at_risk": True, "raised_at": day(6), "last_order": day(0)}
CLEARED = {"raised_at": day(6)}


def one(dtype, **fields):
    record = np.zeros(1, dtype)
    for name, value in fields.items():
        record[name] = value
    return record


def facts(**fields):
    return one(FACTS, **{"last_order": day(0), "last_event": day(0), **fields})


@pytest.mark.parametrize(
    ("policy", "status", "known", "risk", "on_day", "action"),
    [
        (SHOP, CALM, {}, 0.5, 5, Action.RAISE),
        (SHOP, CALM, {}, 0.49, 30, Action.NONE),
        (SHOP, CALM, {}, 0.9, 4.9, Action.NONE),
        (SHOP, CLEARED, {}, 0.9, 25.9, Action.NONE),
        (SHOP, CLEARED, {}, 0.9, 26, Action.RAISE),
        (SHOP, CALM, {"usual_spend": 100}, 0.1, 19.9, Action.NONE),
        (SHOP, CALM, {"usual_spend": 100}, 0.1, 20, Action.RAISE_OVERDUE),
        (SHOP, CALM, {"last_cancel": day(1)}, 0.9, 30, Action.NONE),
        (SHOP, CALM, {"last_order": 0}, 0.9, 30, Action.NONE),
        (SHOP, RAISED, {}, 0.9, 90, Action.NONE),
        (SHOP, RAISED, {}, 0.4, 9, Action.NONE),
        (SHOP, RAISED, {}, 0.39, 9, Action.CLEAR_RECOVERED),
        (SHOP, {**RAISED, "overdue": True}, {}, 0.1, 9, Action.NONE),
        (SHOP, RAISED, {"last_order": day(8)}, 0.9, 9, Action.CLEAR_ORDER),
        (SHOP, RAISED, {"last_cancel": day(8)}, 0.9, 9, Action.CLEAR_CANCEL),
        (SUBSCRIPTION, CALM, {}, 0.9, 0.1, Action.RAISE),
        (SUBSCRIPTION, CALM, {"usual_spend": 500}, 0.1, 90, Action.NONE),
        (SUBSCRIPTION, CALM, {"last_order": 0, "last_signup": day(0)}, 0.9, 1, Action.RAISE),
        (SUBSCRIPTION, CALM, {"last_cancel": day(-1)}, 0.9, 1, Action.RAISE),
    ],
)
def test_the_policy_acts_as_documented(policy, status, known, risk, on_day, action):
    assert policy.decide(one(STATUS, **status), facts(**known), np.array([risk]), np.array([day(on_day)])) == action


@pytest.mark.parametrize(("silently", "sequence"), [(False, 2), (True, 0)])
def test_a_raise_and_its_clear_are_both_sent_or_both_silent(silently, sequence):
    status, now = one(STATUS), np.array([day(9)])
    status = after(status, np.array([Action.RAISE]), facts(), now, np.array([silently]))
    assert status["at_risk"]
    status = after(status, np.array([Action.CLEAR_ORDER]), facts(), now, np.array([False]))
    assert (status["at_risk"][0], status["sequence"][0]) == (False, sequence)


@given(crossing=st.floats(0, 90), cooled=st.floats(0, 50), spend=st.sampled_from([0, 100]))
def test_following_the_look_ahead_reaches_the_raise_on_time_in_a_few_checks(crossing, cooled, spend):
    status, known = one(STATUS, raised_at=day(cooled - 20)), facts(usual_spend=spend)

    def risk_at(_, times):
        return (times >= day(crossing)).astype(float)

    now, checks = np.array([day(0)]), 0
    while not SHOP.decide(status, known, risk_at(None, now), now):
        now, checks = next_action(SHOP, status, known, risk_at(None, now), risk_at, now), checks + 1
        assert checks <= 5
    assert -1 <= now[0] - day(max(5, cooled, min(crossing, 20) if spend else crossing)) <= RESOLUTION

from dataclasses import replace

import numpy as np
import pytest

from churn_core.alerts.policy import Action, Policy, PolicyChoices
from churn_core.alerts.scores import STAGE_NAMES
from churn_core.definitions.cancel import Cancel
from churn_core.definitions.inactivity import Inactivity
from churn_core.definitions.lapse import Lapse
from churn_core.model.card import Architecture, Card, Vocabulary
from churn_core.times import DAY
from tests.churn_core.alerts.cases import EVERY_TEN_DAYS, case, decide, spending
from tests.harness.events import day

LAPSE = Policy(Lapse(30 * DAY), threshold=0.5, high_spend=100, first_time_buyers=False)
INACTIVITY = Policy(Inactivity(20 * DAY), threshold=0.5, high_spend=100)
SUBSCRIPTION = Policy(Cancel(20 * DAY), threshold=0.5, high_spend=100)
CALM = {}
CLEARED = {"raised_at": day(6), "last_order": day(0)}
RAISED = {**CLEARED, "at_risk": True, "clear_below": 0.39999}
COMPLAINED = {**EVERY_TEN_DAYS, "last_event": day(2)}


@pytest.mark.parametrize(
    ("policy", "status", "known", "risk", "on_day", "action"),
    [
        (INACTIVITY, CALM, {}, 0.5, 5, Action.RAISE),
        (INACTIVITY, CALM, {}, 0.49, 30, Action.NONE),
        (INACTIVITY, CALM, {}, 0.9, 4.9, Action.NONE),
        (INACTIVITY, CALM, EVERY_TEN_DAYS, 0.9, 9.9, Action.NONE),
        (INACTIVITY, CALM, EVERY_TEN_DAYS, 0.9, 10, Action.RAISE),
        (INACTIVITY, CLEARED, {}, 0.9, 25.9, Action.NONE),
        (INACTIVITY, CLEARED, {}, 0.9, 26, Action.RAISE),
        (INACTIVITY, CALM, spending(100), 0.1, 19.9, Action.NONE),
        (INACTIVITY, CALM, spending(100), 0.1, 20, Action.RAISE_OVERDUE),
        (INACTIVITY, CALM, spending(99), 0.1, 20, Action.NONE),
        (INACTIVITY, CALM, {"last_cancel": day(1)}, 0.9, 30, Action.NONE),
        (INACTIVITY, CALM, {"last_order": 0}, 0.9, 30, Action.NONE),
        (INACTIVITY, RAISED, {}, 0.9, 90, Action.NONE),
        (INACTIVITY, RAISED, {"last_order": day(8)}, 0.9, 9, Action.CLEAR_ORDER),
        (INACTIVITY, RAISED, {"last_cancel": day(8)}, 0.9, 9, Action.CLEAR_CANCEL),
        (SUBSCRIPTION, CALM, {}, 0.9, 0.1, Action.RAISE),
        (SUBSCRIPTION, CALM, {"last_amount": 500}, 0.1, 90, Action.NONE),
        (SUBSCRIPTION, CALM, {"last_order": 0, "last_signup": day(0)}, 0.9, 1, Action.RAISE),
        (SUBSCRIPTION, CALM, {"last_cancel": day(-1)}, 0.9, 1, Action.RAISE),
    ],
)
def test_under_a_fixed_horizon_the_policy_acts_as_documented(policy, status, known, risk, on_day, action):
    assert decide(policy, case(status, known, risk, day(on_day))).actions == action


@pytest.mark.parametrize(
    ("status", "known", "risk", "on_day", "action"),
    [
        pytest.param(CALM, EVERY_TEN_DAYS, 0.5, 10, Action.RAISE, id="at the threshold"),
        pytest.param(CALM, EVERY_TEN_DAYS, 0.49, 29, Action.NONE, id="under the threshold"),
        pytest.param(CALM, EVERY_TEN_DAYS, 0.9, 9.9, Action.NONE, id="silence within the usual gap"),
        pytest.param(CALM, COMPLAINED, 0.9, 2.1, Action.RAISE_BY_INTERACTION, id="an interaction within it"),
        pytest.param(CALM, COMPLAINED, 0.49, 2.1, Action.NONE, id="a mild interaction"),
        pytest.param(CALM, EVERY_TEN_DAYS, 0.99, 0.001, Action.NONE, id="an order"),
        pytest.param(CALM, EVERY_TEN_DAYS, 0.99, 29.9, Action.RAISE, id="just before the limit"),
        pytest.param(CALM, EVERY_TEN_DAYS, 1.0, 30, Action.NONE, id="at the limit"),
        pytest.param(CALM, {**COMPLAINED, "last_event": day(31)}, 1.0, 32, Action.NONE, id="an interaction after it"),
        pytest.param(CALM, {**EVERY_TEN_DAYS, **spending(900)}, 0.1, 30, Action.NONE, id="no overdue"),
        pytest.param(CLEARED, EVERY_TEN_DAYS, 0.9, 29, Action.NONE, id="twice in one silence"),
        pytest.param(CLEARED, {**EVERY_TEN_DAYS, "last_order": day(7)}, 0.9, 17, Action.RAISE, id="the next silence"),
        pytest.param(CALM, {}, 0.9, 20, Action.NONE, id="a first-time buyer"),
        pytest.param(RAISED, EVERY_TEN_DAYS, 1.0, 40, Action.NONE, id="lapsing clears nothing"),
        pytest.param(RAISED, {**EVERY_TEN_DAYS, "last_order": day(40)}, 0.1, 41, Action.CLEAR_ORDER, id="won back"),
    ],
)
def test_under_lapse_the_policy_acts_as_documented(status, known, risk, on_day, action):
    assert decide(LAPSE, case(status, known, risk, day(on_day))).actions == action


def test_within_the_usual_gap_an_interaction_that_added_no_risk_raises_nothing():
    assert decide(LAPSE, case(CALM, COMPLAINED, 0.9, day(3), without_interactions=0.85)).actions == Action.NONE


@pytest.mark.parametrize(("on_day", "action"), [(9.9, Action.NONE), (10, Action.RAISE), (30, Action.NONE)])
def test_first_time_buyers_if_included_are_raised_from_a_third_of_the_horizon_until_their_limit(on_day, action):
    assert decide(replace(LAPSE, first_time_buyers=True), case(CALM, {}, 0.9, day(on_day))).actions == action


@pytest.mark.parametrize(
    ("churn", "choice", "included"),
    [("lapse", None, False), ("lapse", True, True), ("inactivity", None, True), ("inactivity", False, False)],
)
def test_first_time_buyers_follow_the_definition_unless_someone_chooses(churn, choice, included):
    card = Card(churn=churn, horizon_days=30, architecture=Architecture(), vocabulary=Vocabulary(["order"]))
    assert Policy.of(card, PolicyChoices(first_time_buyers=choice)).first_time_buyers is included


@pytest.mark.parametrize(
    ("spend", "risk", "action"),
    [(100, 0.59, Action.NONE), (100, 0.6, Action.RAISE), (59, 0.99, Action.NONE), (900, 0.49, Action.NONE)],
)
def test_with_a_least_value_both_the_risk_and_the_value_at_risk_must_be_enough(spend, risk, action):
    cases = case(CALM, {**EVERY_TEN_DAYS, **spending(spend)}, risk, day(15))
    assert decide(replace(LAPSE, min_value=60), cases).actions == action


@pytest.mark.parametrize(
    ("raised_with", "later_risk", "action"),
    [(0.9, 0.41, Action.NONE), (0.9, 0.39, Action.CLEAR_RECOVERED), (0.1, 0.0, Action.NONE)],
)
def test_an_alert_recovers_at_four_fifths_of_the_threshold_unless_it_was_overdue(raised_with, later_risk, action):
    status = decide(INACTIVITY, case(CALM, spending(100), raised_with, day(20))).status
    assert status["at_risk"]
    assert decide(INACTIVITY, case(status, spending(100), later_risk, day(21))).actions == action


@pytest.mark.parametrize(("since", "sequence"), [(0, 2), (day(9), 0)])
def test_a_raise_and_its_clear_are_both_sent_or_both_silent(since, sequence):
    status = decide(INACTIVITY, case(CALM, {}, 0.9, day(9)), since).status
    assert status["at_risk"]
    status = decide(INACTIVITY, case(status, {"last_order": day(10)}, 0.1, day(10.1)), since).status
    assert (status["at_risk"][0], status["sequence"][0]) == (False, sequence)


@pytest.mark.parametrize(
    ("policy", "status", "known", "risk", "on_day", "stage"),
    [
        (LAPSE, CALM, {}, 0.9, 29.9, "new"),
        (LAPSE, CALM, {}, 1.0, 30, "lapsed"),
        (LAPSE, CALM, EVERY_TEN_DAYS, 0.4, 10, "active"),
        (LAPSE, CALM, EVERY_TEN_DAYS, 0.24, 10.1, "active"),
        (LAPSE, CALM, EVERY_TEN_DAYS, 0.25, 10.1, "slipping"),
        (LAPSE, RAISED, EVERY_TEN_DAYS, 0.9, 29.9, "at_risk"),
        (LAPSE, RAISED, EVERY_TEN_DAYS, 1.0, 30, "lapsed"),
        (INACTIVITY, RAISED, EVERY_TEN_DAYS, 0.9, 19.9, "at_risk"),
        (INACTIVITY, RAISED, EVERY_TEN_DAYS, 0.9, 20, "lapsed"),
        (SUBSCRIPTION, CALM, EVERY_TEN_DAYS, 0.1, 900, "active"),
        (SUBSCRIPTION, CALM, {"last_cancel": day(1)}, 0.1, 2, "lapsed"),
    ],
)
def test_each_stage_begins_when_documented(policy, status, known, risk, on_day, stage):
    cases = case(status, known, risk, day(on_day))
    assert STAGE_NAMES[policy.stages(cases.status, cases.facts, np.array([risk]), cases.now)[0]] == stage


BY_VALUE = replace(LAPSE, leaver_value=100)


@pytest.mark.parametrize(
    ("spend", "threshold"), [(100, 0.5), (200, 0.25), (5000, 0.2), (80, 0.625), (10, 0.7), (0, 0.7)]
)
def test_under_auto_a_customer_who_is_worth_more_is_raised_and_slips_at_a_lower_risk(spend, threshold):
    def case_at(risk):
        return case(CALM, {**EVERY_TEN_DAYS, **spending(spend)}, risk, day(15))

    def stage_at(risk):
        cases = case_at(risk)
        return STAGE_NAMES[BY_VALUE.stages(cases.status, cases.facts, cases.risk, cases.now)[0]]

    raised = decide(BY_VALUE, case_at(threshold))
    assert (raised.actions, decide(BY_VALUE, case_at(threshold - 0.01)).actions) == (Action.RAISE, Action.NONE)
    assert raised.status["clear_below"] == pytest.approx(0.8 * threshold)
    assert (stage_at(threshold / 2), stage_at(threshold / 2 - 0.01)) == ("slipping", "active")


@pytest.mark.parametrize(("choice", "thresholds"), [(None, [0.2]), (0.5, [0.5]), (0.9, [0.9])])
def test_a_number_is_one_threshold_for_everyone(choice, thresholds):
    levels = {"threshold": 0.5, "leaver_value": 100, "high_spend": 300}
    card = Card(churn="lapse", horizon_days=30, architecture=Architecture(), vocabulary=Vocabulary(["order"]), **levels)
    facts = case(CALM, {**EVERY_TEN_DAYS, **spending(900)}, 0.5, day(15)).facts
    assert Policy.of(card, PolicyChoices(choice)).thresholds(facts).tolist() == thresholds


def test_in_a_shop_with_no_amounts_every_order_is_worth_one():
    facts = case(CALM, {**EVERY_TEN_DAYS, **spending(0), "orders": 4}, 0.5, day(15)).facts
    assert replace(LAPSE, high_spend=0, leaver_value=2).thresholds(facts).tolist() == [0.25]


@pytest.mark.parametrize(("on_day", "priority"), [(5, 50), (10, 50), (20, 25), (30, 0), (40, 0)])
def test_priority_is_the_value_at_risk_times_the_share_of_the_time_that_is_left(on_day, priority):
    cases = case(CALM, {**EVERY_TEN_DAYS, **spending(100)}, 0.5, day(on_day))
    assert LAPSE.priorities(cases.facts, cases.risk, cases.now) == pytest.approx([priority])

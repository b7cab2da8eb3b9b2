from hypothesis import given, settings
from hypothesis import strategies as st

from churn_core.alerts.lookahead import RESOLUTION, next_check
from churn_core.alerts.policy import Policy
from churn_core.definitions.inactivity import Inactivity
from churn_core.definitions.lapse import Lapse
from churn_core.times import DAY, FOREVER, HOUR, MINUTE
from tests.churn_core.alerts.cases import EVERY_TEN_DAYS, case, decide, spending
from tests.harness.events import day

LAPSE = Policy(Lapse(30 * DAY), threshold=0.5)
INACTIVITY = Policy(Inactivity(20 * DAY), threshold=0.5, high_spend=100)


def checks_until_raised(policy, status, known, risk_on):
    """A timer fires once the clock has passed it, so each check comes an instant after it was due."""
    now, checks = day(0), []
    while not decide(policy, cases := case(status, known, risk_on, now)).actions:
        checks.append(now := int(next_check(policy, cases)[0]) + 1)
        assert len(checks) < 50
    return checks


def rising(crossing, steepness):
    """A risk that meets the threshold on that day, and whose odds double `steepness` times a day."""
    return lambda times: 1 / (1 + 2.0 ** (steepness * (day(crossing) - times) / DAY))


@settings(max_examples=200)
@given(crossing=st.floats(0, 29.9), steepness=st.floats(0.02, 1))
def test_under_lapse_the_look_ahead_reaches_the_raise_on_time_in_a_few_checks(crossing, steepness):
    checks = checks_until_raised(LAPSE, {}, EVERY_TEN_DAYS, rising(crossing, steepness))
    assert len(checks) <= 4
    assert 0 <= checks[-1] - day(max(10, crossing)) <= 2 * RESOLUTION


@settings(max_examples=200)
@given(st.floats(0, 90), st.floats(0.02, 1), st.floats(0, 50), st.sampled_from([0, 100]))
def test_under_inactivity_it_needs_as_few_besides_those_for_the_scores_topic(crossing, steepness, cooled, spend):
    risk_on = rising(crossing, steepness)
    checks = checks_until_raised(INACTIVITY, {"raised_at": day(cooled - 20)}, spending(spend), risk_on)
    may_start_slipping, lapses = ([at for at in checks if 0 <= at - day(on_day) < MINUTE] for on_day in (5, 20))
    reaches_medium_band = [at for at in checks if risk_on(at) >= 0.25][:1]
    assert len({*checks} - {*may_start_slipping, *lapses, *reaches_medium_band}) <= 4
    assert -1 <= checks[-1] - day(max(5, cooled, min(crossing, 20) if spend else crossing)) <= 2 * RESOLUTION


@given(crossing=st.floats(10, 29))
def test_even_a_risk_that_jumps_is_raised_within_two_hours(crossing):
    checks = checks_until_raised(LAPSE, {}, EVERY_TEN_DAYS, lambda times: (times >= day(crossing)) * 1.0)
    assert 0 <= checks[-1] - day(crossing) <= 2 * HOUR


def test_a_raised_customer_is_checked_at_their_limit_and_then_never_again():
    raised = {"at_risk": True, "raised_at": day(12), "last_order": day(0), "clear_below": 0.4}
    assert next_check(LAPSE, case(raised, EVERY_TEN_DAYS, 0.9, day(12))) == day(30)
    assert next_check(LAPSE, case(raised, EVERY_TEN_DAYS, 1.0, day(30))) == FOREVER

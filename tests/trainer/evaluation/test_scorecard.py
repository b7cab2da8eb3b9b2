import numpy as np
import pytest

from churn_core.times import DAY
from tests.harness.events import day, event, log_of
from trainer.evaluation.intervals import calibration_error
from trainer.evaluation.protocol import outcomes_at
from trainer.evaluation.scorecard import Judge

# With a horizon of 10 days, Ann lapses after day 5, Bob after day 8, and Cy never.
LOG = log_of(
    [
        event("ann", 0, amount=100),
        event("ann", 5, amount=100),
        event("bob", 8),
        *(event("bob", d) for d in range(22, 50, 7)),
    ]
    + [event("cy", d) for d in range(0, 50, 5)]
)
JUDGE = Judge(LOG, "inactivity", 10 * DAY, day(1), day(50))


def test_a_scorecard_worked_out_by_hand():
    card = JUDGE.score(np.array([0, 1, 2, 2]), np.array([day(9), day(20), day(12), day(45)]), high_spend=150)
    assert (card.alerts, card.lapses, card.median_days_silent) == (3, 2, 4)
    assert (card.precision, card.caught_in_time) == (pytest.approx(1 / 3), 0.5)
    assert (card.top_fifth_caught_in_time, card.revenue_caught_in_time) == (1, 200)


def test_the_plain_rule_catches_every_lapse_on_its_last_day():
    card = JUDGE.score(*JUDGE.rule(10), high_spend=150)
    assert (card.alerts, card.precision, card.median_days_silent, card.caught_in_time) == (2, 0.5, 10, 1)
    assert JUDGE.score(*JUDGE.rule(11), high_spend=150).caught_in_time == 0


def test_the_protocol_labels_from_the_cutoff_on():
    outcomes = outcomes_at(LOG, day(16), 10 * DAY, "inactivity")
    assert (outcomes.active.tolist(), outcomes.churned.tolist()) == (
        [False, True, True],
        [True, False, False],
    )


def test_calibration_error_is_the_weighted_gap_in_each_bin():
    assert calibration_error(np.array([0, 0, 1, 0]), np.array([0.1, 0.1, 0.9, 0.9])) == pytest.approx(0.25)

"""What someone who is about to call a customer reads."""

import numpy as np
import pytest

from churn_core.events.window import Windows
from churn_core.explain.reasons import explain
from churn_core.explain.wording import silence_sentences
from churn_core.model.scoring import Snapshot
from tests.churn_core.in_memory import facts_from
from tests.harness.events import day, event, log_of, regular


def orders(*days, amount=20.0):
    return [event("ann", at, amount=amount) for at in days]


@pytest.mark.parametrize(
    ("days", "silence", "sentence"),
    [
        ((0, 7, 14), 7.9, "The next order is now due, after their usual 7 days."),
        ((0, 7, 14), 8, "No order for 8 days; usually every 7."),
        ((0, 7, 15), 7.6, "The next order is now due, after their usual 7 or 8 days."),
        ((0, 7, 15), 8.6, "The next order is now due, after their usual 7 or 8 days."),
        ((0, 7, 14), 3, "No order for 3 days; usually every 7."),
        ((0, 40), 50, "No order for 50 days; the two before were 40 days apart."),
        ((0,), 50, "No order for 50 days; no earlier order."),
        (range(13), 24, "No order for 24 days; usually every day."),
        ((0, 1, 2, 9, 10, 11, 20), 24, "No order for 24 days; usually every few days."),
    ],
)
def test_the_sentence_about_a_silence_is_true_as_it_is_rounded(days, silence, sentence):
    assert silence_sentences(facts_from(orders(*days)), np.array([day(days[-1] + silence)])) == [sentence]


@pytest.mark.parametrize(
    ("events", "rest"),
    [
        (regular("ann", 100), "usually every 5. Used to spend about 30 a month."),
        (
            [*regular("ann", 100), event("ann", 103, "refund", amount=0.1)],
            "usually every 5. Used to spend about 30 a month.",
        ),
        (orders(10, 55, 100), "usually every 45. Spent 60.00 on 3 orders."),
        (orders(*range(45, 101, 5), amount=0), "usually every 5."),
        (
            orders(*range(34, 65, 5), 76, 88, 100),
            "usually every 5. Orders got rarer: the last 3 gaps averaged 12 days, up from 5. Used to spend about 83 a "
            "month.",
        ),
        (
            orders(*range(45, 86, 5), amount=50) + orders(90, 95, 100, amount=10),
            "usually every 5. Orders got smaller: the last 3 averaged 10.00, down from 50.00. "
            "Used to spend about 240 a month.",
        ),
        (
            [*orders(*range(45, 101, 5)), event("ann", 103, "refund", amount=15)],
            "usually every 5. A refund for 15.00, 12 days ago. Used to spend about 110 a month.",
        ),
    ],
)
def test_a_summary_adds_to_the_silence_only_what_holds(model, events, rest):
    window = Windows.of(log_of(events))
    (explanation,) = explain(Snapshot.of(model, window), window, np.array([day(115)]))
    assert explanation.summary == f"No order for 15 days; {rest}"

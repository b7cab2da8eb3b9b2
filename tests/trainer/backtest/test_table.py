import numpy as np
import pytest

from churn_core.errors import UserError
from churn_core.progress import unwatched
from trainer.backtest.history import Plan
from trainer.backtest.table import backtest_table


def synthetic_table(rows=1200):
    rng = np.random.default_rng(0)
    age, plan = rng.integers(18, 80, rows), rng.choice(["basic", "pro"], rows)
    left = rng.random(rows) < np.where((age > 50) & (plan == "basic"), 0.8, 0.1)
    # The ids are sorted by the label, so a method that saw them would be perfect.
    columns = {
        "Row": np.argsort(np.argsort(left)),
        "CustomerId": left * 7,
        "Age": age,
        "Paid": rng.random(rows),
        "Plan": plan,
    }
    return {name: list(map(str, values)) for name, values in {**columns, "Left": np.where(left, "Yes", "No")}.items()}


def test_a_table_goes_through_our_network_and_the_classifiers_without_its_ids():
    result = backtest_table(
        synthetic_table(), "left", Plan(methods=["attention_rnn", "random_forest", "cox"]), unwatched
    )
    assert "Left out as id-like: Row, CustomerId." in result.notes
    assert set(result.figures["all"]) == {"attention_rnn", "random_forest"}
    assert all(0.78 < figures.auc < 0.9 for figures in result.figures["all"].values())
    assert str(result.verdict).startswith("Of the tenth that churnwatch ranks riskiest, ")


@pytest.mark.parametrize(("label", "message"), [("Gone", "no column 'Gone'"), ("Plan", "Row 1 has")])
def test_a_label_that_is_no_label_is_refused(label, message):
    with pytest.raises(UserError, match=message):
        backtest_table(synthetic_table(), label, Plan(), unwatched)

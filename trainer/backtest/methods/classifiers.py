"""scikit-learn's classifiers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from churn_core.arrays import Floats, Mask
from trainer.backtest.split import CannotFit, Split

FEWEST_OF_A_CLASS = 10

# Each is made from a seed and the number of rows. Leaves grow with the rows, since rolling cutoffs repeat customers.
CLASSIFIERS: dict[str, Callable[[int, int], Any]] = {
    "mlp": lambda seed, rows: MLPClassifier(
        (50, 50), alpha=0.01, early_stopping=True, n_iter_no_change=5, max_iter=30 if rows > 20_000 else 200,
        random_state=seed,
    ),
    "logistic": lambda seed, rows: LogisticRegression(max_iter=1000),
    "random_forest": lambda seed, rows: RandomForestClassifier(
        200, min_samples_leaf=max(5, rows // 2500), max_samples=min(rows, 30_000), random_state=seed
    ),
    "gradient_boosting": lambda seed, rows: HistGradientBoostingClassifier(
        learning_rate=0.04, max_iter=150, max_leaf_nodes=12, min_samples_leaf=max(20, rows // 300),
        max_features=0.4, l2_regularization=10, early_stopping=False, random_state=seed,
    ),
}  # fmt: skip


def classify(name: str, features: Floats, churned: Mask, unseen: Floats, seed: int) -> Floats:
    if min(churned.sum(), (~churned).sum()) < FEWEST_OF_A_CLASS:
        raise CannotFit(f"it needs {FEWEST_OF_A_CLASS} past cases of each outcome to learn from")
    scaler, classifier = StandardScaler().fit(features), CLASSIFIERS[name](seed, len(features))
    weights = compute_sample_weight("balanced", churned) if name == "mlp" else None
    classifier.fit(scaler.transform(features), churned, sample_weight=weights)
    return np.asarray(classifier.predict_proba(scaler.transform(unseen))[:, 1], np.float64)


def on_handmade_features(name: str, split: Split, columns: list[int] | slice = slice(None)) -> Floats:
    rows = split.training
    features = rows.features[rows.settled][:, columns]
    return classify(name, features, rows.churned[rows.settled], split.features[:, columns], split.recipe.seed)

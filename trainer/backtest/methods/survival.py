"""lifelines' regressions on the wait for the next order, or for the cancellation."""

from typing import Any

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter, WeibullAFTFitter
from lifelines.exceptions import ConvergenceError

from churn_core.arrays import Floats
from trainer.backtest.split import CannotFit, Split

MOST_ROWS = 20_000


def cox(split: Split) -> Floats:
    return _risk(CoxPHFitter(penalizer=0.001), split)


def weibull(split: Split) -> Floats:
    return _risk(WeibullAFTFitter(penalizer=0.001), split)


def _risk(fitter: Any, split: Split) -> Floats:
    """Each wait is a share of the time to that customer's deadline, so every deadline is at 1."""
    rows, width = split.training, split.handmade.core_width
    features, happened = rows.features[:MOST_ROWS, :width].astype(np.float64), rows.happened[:MOST_ROWS]
    if happened.sum() < width:
        raise CannotFit("too few past waits have ended")
    varying = features.std(0) > 1e-3

    def frame(values: Floats) -> Any:
        return pd.DataFrame(values[:, :width][:, varying], dtype=float).add_prefix("x")

    # Dates with no time of day give waits of zero, which a Weibull cannot have.
    waits = np.minimum(np.maximum(rows.wait_days, 0.5) / rows.days_left, 1)[:MOST_ROWS]
    try:
        fitter.fit(frame(features).assign(wait=waits, happened=happened), "wait", "happened")
    except ConvergenceError:
        raise CannotFit("the fit did not converge") from None
    return split.definition.risk(fitter.predict_survival_function(frame(split.features), [1.0]).to_numpy()[0])

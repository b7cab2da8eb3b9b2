"""lifelines' regressions on the wait for the next order, or for the cancellation."""

from typing import Any

import numpy as np
import pandas as pd
from lifelines import CoxPHFitter, WeibullAFTFitter
from lifelines.exceptions import ConvergenceError

from churn_core.arrays import Floats
from trainer.backtest.exam import CannotFit, Exam
from trainer.backtest.handmade import CORE

MOST_ROWS = 20_000


def cox(exam: Exam) -> Floats:
    return _risk(CoxPHFitter(penalizer=0.001), exam)


def weibull(exam: Exam) -> Floats:
    return _risk(WeibullAFTFitter(penalizer=0.001), exam)


def _risk(fitter: Any, exam: Exam) -> Floats:
    past = exam.past
    features, happened = past.features[:MOST_ROWS, :CORE].astype(np.float64), past.happened[:MOST_ROWS]
    if happened.sum() < CORE:
        raise CannotFit("too few past waits have ended")
    varying = features.std(0) > 1e-3

    def frame(values: Floats) -> Any:
        return pd.DataFrame(values[:, :CORE][:, varying], dtype=float).add_prefix("x")

    # Dates with no time of day give waits of zero, which a Weibull cannot have.
    waits = frame(features).assign(wait=np.maximum(past.wait_days[:MOST_ROWS], 0.5), happened=happened)
    try:
        fitter.fit(waits, "wait", "happened")
    except ConvergenceError:
        raise CannotFit("the fit did not converge") from None
    survival: Floats = fitter.predict_survival_function(frame(exam.features), [exam.recipe.horizon_days]).to_numpy()[0]
    return 1 - survival if exam.recipe.churn == "cancel" else survival

"""Risk in three bands, for the compacted scores topic."""

from typing import Literal

import msgspec
import numpy as np

from churn_core.arrays import Floats, Ints

UNSCORED, LOW, MEDIUM, HIGH = range(4)
BAND_NAMES: dict[int, Literal["low", "medium", "high"]] = {LOW: "low", MEDIUM: "medium", HIGH: "high"}


class BandChange(msgspec.Struct):
    """A customer's risk when their band last changed. High is from the threshold, and medium from half of it."""

    customer_id: str
    risk: float
    band: Literal["low", "medium", "high"]
    time: str
    model_version: str


def band_of(risk: Floats, threshold: float) -> Ints:
    return LOW + (risk >= threshold / 2).astype(np.int64) + (risk >= threshold)

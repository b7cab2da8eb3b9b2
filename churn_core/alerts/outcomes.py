"""How live alerts turned out. The trainer works it out, and the command, the metrics and the console show it."""

import msgspec


class Rate(msgspec.Struct, frozen=True):
    """A share, or a difference of two, with its 95% interval."""

    value: float
    low: float
    high: float
    count: int


class CalibrationBin(msgspec.Struct, frozen=True):
    risk: float
    churned: float
    alerts: int


class Outcomes(msgspec.Struct, frozen=True, kw_only=True):
    summary: str
    raised: int
    judged: int
    precision: Rate | None = None
    """None while it is too early."""
    mean_risk: float | None = None
    ece: float | None = None
    calibration: list[CalibrationBin] = []
    alerted_return: Rate | None = None
    held_out_return: Rate | None = None
    lift: Rate | None = None
    """The return rate of alerted customers, less that of held-out ones."""

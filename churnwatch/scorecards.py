"""A scorecard as the cells of a table."""

import math

from trainer.evaluation.scorecard import Scorecard

SCORECARD_COLUMNS = (
    "Alerts a week",
    "Precision",
    "Median days silent",
    "Caught in time",
    "Top fifth in time",
)


def figure(value: float | None, spec: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, spec)


def scorecard_cells(card: Scorecard) -> list[str]:
    return [
        figure(card.alerts_a_week, ",.0f" if card.alerts_a_week >= 10 else ".1f"),
        figure(card.precision, ".2f"),
        figure(card.median_days_silent, ".1f"),
        figure(card.caught_in_time, ".0%"),
        figure(card.top_fifth_caught_in_time, ".0%"),
    ]

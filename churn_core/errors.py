"""Errors that people can act on."""

REASONS = (
    "bad_json",
    "tombstone",
    "oversized",
    "missing_id",
    "bad_timestamp",
    "future_timestamp",
    "bad_number",
    "bad_field",
    "unknown_status",
    "other_currency",
    "too_many_aliases",
)


class UserError(Exception):
    """A mistake or an outside fault, shown as one message with no traceback."""


class BadEvent(ValueError):
    """A message or row that is not a usable event.

    `reason` is one of REASONS, so it can label a metric.
    """

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


class LeftOut(Exception):
    """A valid message or row that makes no event. The text names its kind in the plural, as in "test rows"."""


class TooLittleHistory(UserError):
    """The events cannot support a model yet. The message says what is missing."""

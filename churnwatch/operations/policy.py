"""The alert policy as people write it and read it."""

from typing import Annotated, Any

import msgspec
from pydantic import Field, TypeAdapter, ValidationError

from churn_core.alerts.policy import Policy, PolicyChoices
from churn_core.errors import UserError
from churn_core.model.card import Card
from churn_io.settings import HoldoutShare, Threshold

_KINDS: dict[str, Any] = {
    "threshold": Threshold,
    "holdout_share": HoldoutShare,
    "first_time_buyers": bool,
    "min_value": Annotated[float, Field(ge=0, le=1e15)],
    "alerts_per_week": Annotated[int, Field(ge=1, le=100_000)],
}
_NO_LIMIT = ("none", "off", "auto", "unlimited")


class PolicyInForce(msgspec.Struct):
    threshold: float | str
    holdout_share: float
    first_time_buyers: bool | str
    min_value: float
    alerts_per_week: int | None
    effective_threshold: float | None
    """The threshold under the live model, which is the median leaver's where it follows value.

    It is None if it is `auto` and there is no model.
    """
    alerts_at_a_risk_of: str | None


def read_changes(pairs: list[str]) -> dict[str, Any]:
    """Read KEY=VALUE pairs into fields of `StoredPolicy`."""
    changes: dict[str, Any] = {}
    for key, equals, text in (pair.partition("=") for pair in pairs):
        name = key.strip().lower().replace("-", "_")
        text = text.strip().lower()
        if name not in _KINDS or not equals:
            raise UserError(f"{key!r} is not KEY=VALUE with a key among {', '.join(_KINDS)}.")
        if name == "first_time_buyers" and text == "auto":
            changes[name] = -1
            continue
        if name == "alerts_per_week" and text in _NO_LIMIT:
            changes[name] = 0
            continue
        try:
            value = TypeAdapter(_KINDS[name]).validate_python(text)
        except ValidationError as error:
            advice = " Give `none` for no limit." if name == "alerts_per_week" else ""
            raise UserError(f"{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}.{advice}") from None
        changes[name] = 0.0 if value == "auto" else int(value) if isinstance(value, bool) else value
    return changes


def read_percent_changes(alerts_per_week: str, holdout_percent: str, first_time_buyers: str = "") -> dict[str, Any]:
    """Read the console's form, in which an empty limit is no limit, and the hold-out is a percentage."""
    try:
        share = float(holdout_percent.replace(",", ".")) / 100
        changes = read_changes([f"alerts_per_week={alerts_per_week or 'none'}", f"holdout_share={share}"])
    except (ValueError, UserError):
        raise UserError("Give from 1 to 100,000 alerts a week, or none, and a hold-out from 0 to 50%.") from None
    return changes | read_changes([f"first_time_buyers={first_time_buyers}"] if first_time_buyers else [])


def in_force(choices: PolicyChoices, card: Card | None) -> PolicyInForce:
    policy = Policy.of(card, choices) if card else choices
    first_time = "auto" if policy.first_time_buyers is None else policy.first_time_buyers
    return PolicyInForce(
        choices.threshold or "auto",
        choices.holdout_share,
        first_time,
        choices.min_value,
        choices.alerts_per_week,
        policy.threshold,
        policy.thresholds_in_words() if isinstance(policy, Policy) else None,
    )

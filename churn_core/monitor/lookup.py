"""One customer in Redis, for people to read."""

from typing import Any

from churn_core.errors import UserError
from churn_core.explain.portrait import Portrait, portrait_of
from churn_core.monitor.situation import Situation
from churn_core.monitor.transaction import read
from churn_core.store import Store
from churn_core.times import DAY, FOREVER, NEVER, format_date, parse_iso


class UnknownCustomer(UserError):
    pass


def look_up(store: Store, situation: Situation, customer: str) -> Portrait:
    records = read(store.customers, [customer], situation)
    if not records.exists[0]:
        raise UnknownCustomer(f"There is no customer {customer!r}. Ids are matched exactly, case included.")
    model = situation.require_model()
    # Events ahead of the clock are shown too: whoever asks has often just sent one.
    at = max(situation.clock, min(int(records.windows.rows["time"][-1]) + 1, situation.clock + DAY))
    if situation.clock == NEVER:
        at = int(records.windows.rows["time"][-1]) + 1
    portrait = portrait_of(model, customer, records.windows, at, store.control.names())
    portrait.at_risk = bool(records.status["at_risk"][0])
    portrait.standing = _standing(portrait, records.header[0], situation, at)
    return portrait


def _standing(portrait: Portrait, header: Any, situation: Situation, at: int) -> str:
    status, policy = header["status"], situation.policy
    if status["at_risk"] and status["silent"]:
        return "At risk since before monitoring began, so no alert was sent."
    if status["at_risk"] and status["held_out"]:
        return "At risk, but in the hold-out: nobody is alerted, so that the effect of alerts can be measured."
    if status["at_risk"]:
        why = "a top customer had gone a whole horizon with no order" if status["overdue"] else "risk met the threshold"
        return f"Alerted on {format_date(status['raised_at'])}, when {why}."
    if portrait.risk is None:
        return "Not scored: they have not ordered, or have cancelled."
    if portrait.risk < policy.threshold:
        check = f" Next check: {format_date(header['due'])}." if header["due"] < FOREVER else ""
        return f"No alert: risk is below the threshold of {policy.threshold:.2f}.{check}"
    last_order = parse_iso(portrait.last_order_at) if portrait.last_order_at else NEVER
    waits = {
        "they ordered only lately": last_order + policy.quiet,
        "they were alerted less than a horizon ago": status["raised_at"] + policy.horizon,
        "alerts that only a new model brings are spread over a week": status["not_before"],
    }
    why, until = max(waits.items(), key=lambda wait: wait[1])
    if until > at:
        return f"No alert before {format_date(until)}: {why}."
    if header["due"] >= FOREVER:
        return "No alert: they have cancelled."
    return "Over the threshold. The alert waits for the clock, or for a hold to end: see `churnwatch status`."

"""One customer in Redis, for people to read."""

from typing import Any

from churn_core.errors import UserError
from churn_core.explain.detail import CustomerDetail, detail_of
from churn_core.monitor.context import Context
from churn_core.times import DAY, FOREVER, NEVER, format_date, parse_iso
from churn_io.monitor.transaction import read
from churn_io.store import Store


class UnknownCustomer(UserError):
    pass


def look_up(store: Store, context: Context, customer: str) -> CustomerDetail:
    records = read(store.customers, [customer], context)
    if not records.exists[0]:
        raise UnknownCustomer(f"There is no customer {customer!r}. Ids are matched exactly, case included.")
    model = context.require_model()
    # Events ahead of the clock are shown too: whoever asks has often just sent one.
    at = max(context.clock, min(int(records.windows.rows["time"][-1]) + 1, context.clock + DAY))
    if context.clock == NEVER:
        at = int(records.windows.rows["time"][-1]) + 1
    detail = detail_of(model, customer, records.windows, at, store.control.names())
    detail.at_risk = bool(records.status["at_risk"][0])
    detail.standing = _standing(detail, records.header[0], context, at)
    return detail


def _standing(detail: CustomerDetail, header: Any, context: Context, at: int) -> str:
    status, policy = header["status"], context.policy
    if status["at_risk"] and status["silent"]:
        return "At risk since before monitoring began, so no alert was sent."
    if status["at_risk"] and status["held_out"]:
        return "At risk, but in the hold-out: nobody is alerted, so that the effect of alerts can be measured."
    if status["at_risk"]:
        why = "a top customer had gone a whole horizon with no order" if status["overdue"] else "risk met the threshold"
        return f"Alerted on {format_date(status['raised_at'])}, when {why}."
    if detail.risk is None:
        return "Not scored: they have not ordered, or have cancelled."
    if detail.risk < policy.threshold:
        check = f" Next check: {format_date(header['due'])}." if header["due"] < FOREVER else ""
        return f"No alert: risk is below the threshold of {policy.threshold:.2f}.{check}"
    last_order = parse_iso(detail.last_order_at) if detail.last_order_at else NEVER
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

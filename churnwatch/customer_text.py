"""One customer, for a terminal."""

from churn_core.explain.detail import CustomerDetail

EVENTS_SHOWN = 12


def describe(detail: CustomerDetail) -> str:
    lines = [f"Customer {detail.customer_id}, at {detail.at}", detail.standing]
    if detail.risk is not None:
        rank = f", above {detail.percentile}% of active customers" if detail.percentile is not None else ""
        lines += ["", f"Risk {detail.risk:.1%} over {detail.horizon_days:g} days{rank}."]
        lines += [f"  {100 * reason.effect:+3.0f} points  {reason.text}" for reason in detail.reasons]
        if detail.expected_next_order:
            lines.append(f"If they order in that time, expect it about {detail.expected_next_order}.")
        lines += ["", "Survival"]
        lines += [
            f"  day {day:5.1f}  {chance:4.0%}  {'#' * round(40 * chance)}" for day, chance in detail.survival[::4]
        ]
    lines += ["", f"{'Latest events':<52}{'amount':>10}  attention"]
    for event in detail.events[-EVENTS_SHOWN:]:
        amount = f"{event.amount:,.2f}" if event.amount else ""
        lines.append(f"  {event.time[:16].replace('T', ' ')}  {event.type:<32}{amount:>10}  {event.attention:9.1%}")
    return "\n".join(lines)

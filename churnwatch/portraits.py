"""One customer, for a terminal."""

from churn_core.explain.portrait import Portrait

EVENTS_SHOWN = 12


def describe(portrait: Portrait) -> str:
    lines = [f"Customer {portrait.customer_id}, at {portrait.at}", portrait.standing]
    if portrait.risk is not None:
        rank = f", above {portrait.percentile}% of active customers" if portrait.percentile is not None else ""
        lines += ["", f"Risk {portrait.risk:.1%} over {portrait.horizon_days:g} days{rank}."]
        lines += [f"  {100 * reason.effect:+3.0f} points  {reason.text}" for reason in portrait.reasons]
        if portrait.expected_next_order:
            lines.append(f"If they order in that time, expect it about {portrait.expected_next_order}.")
        lines += ["", "Survival"]
        lines += [
            f"  day {day:5.1f}  {chance:4.0%}  {'#' * round(40 * chance)}" for day, chance in portrait.survival[::4]
        ]
    lines += ["", f"{'Latest events':<52}{'amount':>10}  attention"]
    for event in portrait.events[-EVENTS_SHOWN:]:
        amount = f"{event.amount:,.2f}" if event.amount else ""
        lines.append(f"  {event.time[:16].replace('T', ' ')}  {event.type:<32}{amount:>10}  {event.attention:9.1%}")
    return "\n".join(lines)

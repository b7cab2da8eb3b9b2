"""A customer, and the results, as text for a terminal."""

from churn_core.alerts.outcomes import Measure, Result, Results
from churn_core.definitions import definition_named
from churn_core.explain.detail import CustomerDetail
from churn_core.times import DAY
from churnwatch.terminal import show, show_table

EVENTS_SHOWN = 12


def risk_in_words(detail: CustomerDetail) -> str:
    definition = definition_named(detail.churn)(round(detail.horizon_days * DAY))
    return definition.say(definition.words.risk)


def history_of(detail: CustomerDetail) -> list[tuple[str, str, str]]:
    """The customer's alerts and the team's actions, oldest first. Each is a time, what happened and what was said."""
    entries = [(each.time, "Alerted" if each.raised else "Alert cleared", each.summary) for each in detail.alerts]
    for action in detail.actions:
        what = action.in_words() + f", by {action.by}" * bool(action.by) + ", undone" * bool(action.undone_at)
        entries.append((action.time, what, action.note or ""))
    return sorted(entries, key=lambda entry: entry[0].rstrip("Z"))


def describe(detail: CustomerDetail) -> str:
    about = {
        "name": detail.name,
        "e-mail": detail.email,
        "owner": detail.owner,
        "also known as": ", ".join(detail.other_ids),
    }
    lines = [f"Customer {detail.customer_id}, at {detail.at}"]
    lines += [f"  {field}: {value}" for field, value in (*about.items(), *detail.segments.items()) if value]
    lines += [detail.standing]
    if detail.risk is not None:
        rank = f", above {detail.percentile}% of active customers" if detail.percentile is not None else ""
        lines += [
            "",
            f"Stage: {detail.stage}. Risk {detail.risk:.1%}{rank}.",
            f"That is the chance that they {risk_in_words(detail)}.",
        ]
        lines += [f"Their limit is {detail.lapses_at[:10]}."] if detail.lapses_at else []
        lines += [f"They renew on {detail.renews_at[:10]}."] if detail.renews_at else []
        lines += [f"  {100 * reason.effect:+3.0f} points  {reason.text}" for reason in detail.reasons]
        if detail.expected_next_order:
            lines.append(f"They are more likely than not to order by {detail.expected_next_order}.")
        lines += ["", "Survival"]
        lines += [
            f"  day {day:5.1f}  {chance:4.0%}  {'#' * round(40 * chance)}" for day, chance in detail.survival[::4]
        ]
    if history := history_of(detail):
        lines += [
            "",
            "Alerts and work",
            *(f"  {time[:16].replace('T', ' ')}  {what}: {text}" for time, what, text in history),
        ]
    lines += ["", f"{'Latest events':<52}{'amount':>10}  attention"]
    for event in detail.events[-EVENTS_SHOWN:]:
        amount = f"{event.amount:,.2f}" if event.amount else ""
        lines.append(f"  {event.time[:16].replace('T', ' ')}  {event.type:<32}{amount:>10}  {event.attention:9.1%}")
    return "\n".join(lines)


def show_results(results: Results, *, with_verdicts: bool = True) -> None:
    """Print the table of results. The verdict on alerts as a whole is left to the caller, whose summary has it."""
    returned = "Stayed" if results.subscriptions else "Came back"
    show()
    show_table(
        ["", "Days", "Counted", "Too recent", returned, "Extra customers", "Spend each", "Extra revenue"],
        map(_cells, (results.alerts, *results.campaigns)),
    )
    if any(result.held_out for result in (results.alerts, *results.campaigns)):
        show('\nAfter "v" comes the hold-out. In brackets is the 95% interval.')
    remarks = [f"{_one_line(each.title)}: {each.verdict}" for each in results.campaigns if with_verdicts]
    if results.more_campaigns:
        remarks.append(f"Smaller, older campaigns that are not shown: {results.more_campaigns:,}.")
    if results.held_out_contacted:
        remarks.append(
            f"Held out, and contacted anyway: {results.held_out_contacted:,}. That hides part of any effect."
        )
    if results.sample_share < 1:
        remarks.append(f"Counts and totals are for a sample: {results.sample_share:.0%} of customers.")
    if results.plan:
        remarks.append(f"{results.plan.advice}\n  {results.plan.command}")
    for text in remarks:
        show(f"\n{text}")


def _cells(result: Result) -> list[str]:
    return [
        _one_line(result.title),
        f"{result.days:g}",
        f"{result.customers:,}" + f" v {result.held_out:,}" * bool(result.held_out),
        f"{result.too_recent:,}",
        *_measure_cells(result.returned, ".0%"),
        *_measure_cells(result.spend, ",.2f"),
    ]


def _measure_cells(measure: Measure | None, form: str) -> tuple[str, str]:
    if not measure or not measure.held_out or not (total := measure.total):
        return format(measure.treated, form) if measure else "-", "-"
    sides = f"{measure.treated:{form}} v {measure.held_out.value:{form}}"
    return sides, f"{total.value:+z,.0f} ({total.low:+z,.0f} to {total.high:+z,.0f})"


def _one_line(name: str) -> str:
    return " ".join(name.split())

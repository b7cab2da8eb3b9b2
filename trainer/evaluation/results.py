"""What acting on alerts was worth, in all and for each campaign. docs/reference/results.md has the method."""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from churn_core.alerts.outcomes import Estimate, Finding, HoldoutPlan, Measure, Result, Results
from churn_core.arrays import Floats, Ints
from churn_core.definitions.base import Definition
from churn_core.events.notes import Note
from churn_core.times import DAY, WEEK, format_iso
from trainer.evaluation.comparing import Cohort, Match, Side, compare, days_left, in_the_same_state, match
from trainer.evaluation.follow_up import FEWEST, FollowUp
from trainer.evaluation.histories import Timeline

CHANCE = 0.05
"""The chance of a finding where nothing has any effect. It is shared among both measures of all campaigns."""

SHARES = 0.05, 0.1, 0.2, 0.3, 0.5
EFFECTS = 0.05, 0.1
PATIENCE_WEEKS = 13
STANDARD_ERRORS = 1.96 + 0.84
"""An effect of this many standard errors leaves zero out of a 95% interval four times in five."""

EARLY_LOOKS = 28 * DAY, 14 * DAY, 7 * DAY
LARGEST_SHOWN = 20
LATEST_SHOWN = 10
NOBODY = Cohort(np.zeros(0, np.int64), np.zeros(0, np.int64))


class Compared(NamedTuple):
    result: Result
    p_values: tuple[float, ...] = ()
    """The p-values for returns and for spend. Empty if there was no comparison."""


def with_verdict(compared: Compared, definition: Definition, tried: int, *, has_holdout: bool) -> Result:
    """Add the finding and its sentence to a result. `tried` is how many campaigns were compared in all."""
    result = compared.result
    verb = definition.words.stayed
    if not (result.returned and result.returned.difference and result.spend and result.spend.difference):
        return replace(result, verdict=_not_compared(result, verb, has_holdout=has_holdout))
    returned = result.returned.difference
    spend = result.spend.difference
    finding = _finding((_sign(returned), _sign(spend)), compared.p_values, tried)
    sentence = _difference_in_words(result, returned, spend, verb)
    if finding == "unclear":
        sentence = f"no clear effect: {sentence}"
    elif finding == "hint":
        sentence += f"; {f'with {tried} campaigns compared, ' if tried > 1 else ''}that could still be chance"
    if result.early:
        sentence = f"after only {result.days:g} of {definition.horizon / DAY:g} days, {sentence}"
    return replace(result, finding=finding, verdict=f"{sentence.capitalize()}.")


def _finding(signs: tuple[int, int], p_values: tuple[float, ...], tried: int) -> Finding:
    if not any(signs):
        return "unclear"
    if min(p_values) >= CHANCE / (len(p_values) * tried):
        return "hint"
    return "better" if min(signs) >= 0 else "worse" if max(signs) <= 0 else "mixed"


def _difference_in_words(result: Result, returned: Estimate, spend: Estimate, verb: str) -> str:
    who, whom = (
        ("alerted", "those held out") if result.campaign is None else ("contacted", "similar held-out customers")
    )
    low = _points(returned.low)
    high = _points(returned.high)
    span = {1: f"{low} to {high} more", -1: f"{high} to {low} fewer", 0: f"between {low} fewer and {high} more"}
    returns = f"for every 100 {who}, {span[_sign(returned)]} {verb} than among {whom}"
    spent = {1: "they spent more", -1: "they spent less", 0: "spend is not clearly different"}
    return f"{returns}, {'and' if _sign(returned) == _sign(spend) else 'but'} {spent[_sign(spend)]}"


def _sign(difference: Estimate) -> int:
    return (difference.low > 0) - (difference.high < 0)


def _points(share: float) -> str:
    return f"{100 * abs(share):.{int(abs(share) < 0.01)}f}"


def _not_compared(result: Result, verb: str, *, has_holdout: bool) -> str:
    who = "alerted" if result.campaign is None else "contacted"
    if result.returned:
        seen = f"{result.returned.treated:.0%} of those {who} {verb} over {result.days:g} days"
    elif result.too_recent:
        seen = f"So far {result.returned_so_far:,} of the {result.too_recent:,} {who} {verb}"
    elif result.campaign is None:
        return "Every alert so far was held out, so there is nothing to compare."
    else:
        return (
            "Nobody in it was contacted while alerted and outside the hold-out, so there is nothing to compare. "
            "Waiting will not change that."
        )
    if not has_holdout:
        return (
            f"{seen}, but this is not proof: with no hold-out, nobody can say how many would have anyway. "
            "Waiting will not change that."
        )
    if result.customers + result.too_recent < FEWEST:
        outlook = f"Waiting will not help unless more are {who}."
    elif result.too_recent or result.early:
        outlook = "Waiting may help, since some have not been followed for long enough."
    else:
        outlook = f"Waiting will not help unless more are {who}, or the hold-out is made larger."
    return (
        f"{seen}, but this is not proof: a comparison takes {FEWEST} of them and {FEWEST} like them in the hold-out. "
        f"{outlook}"
    )


def plan_holdout(follow_up: FollowUp, overall: Result, sample_share: float) -> HoldoutPlan:
    """Plan the smallest hold-out that shows the smallest effect within a quarter, or else the quickest one."""
    times = follow_up.times
    # A customer counts once in the trial, so the rate is that of different customers.
    span = min(max(follow_up.until - int(times[0]), WEEK), PATIENCE_WEEKS * WEEK)
    recent = follow_up.indices[times >= min(follow_up.until, times[-1]) - span]
    per_week = len(np.unique(recent)) / sample_share * WEEK / span
    rate = overall.returned.treated if overall.returned and not overall.early and overall.customers >= FEWEST else None
    # The rate was seen with the team at work, so the held-out customers' rate would be `effect` lower.
    treated_rate = 0.5 if rate is None else rate
    # Where few leave, a rise of five points would be more than there is to save.
    shrink = min(max((1 - treated_rate) / 0.25, 0.2), 1)
    for effect, share in product((round(each * shrink, 2) for each in EFFECTS), SHARES):
        held_rate = max(treated_rate - effect, 0)
        variance = held_rate * (1 - held_rate) / share + (held_rate + effect) * (1 - held_rate - effect) / (1 - share)
        needed = max((STANDARD_ERRORS / effect) ** 2 * variance, FEWEST / share)
        if (weeks := math.ceil(needed / per_week)) <= PATIENCE_WEEKS:
            break
    held_out = math.ceil(needed * share)
    verb = follow_up.definition.words.stay
    pace = f"{per_week:,.0f}" if per_week >= 10 else f"{per_week:.1f}"
    basis = f"it is not yet known how many {verb}" if rate is None else f"{rate:.0%} of them {verb}"
    return HoldoutPlan(
        share=share,
        weeks=weeks,
        effect=effect,
        held_out=held_out,
        alerted_per_week=per_week,
        return_rate=rate,
        advice=f"About {pace} customers a week are alerted, and {basis}. Hold out {share:.0%} "
        f"for {weeks:,} week{'' if weeks == 1 else 's'}, which is about {held_out:,} of them, and then wait "
        f"{follow_up.definition.horizon / DAY:g} days. If your work makes {100 * effect:.0f} more in 100 {verb}, that "
        "will show it four times in five.",
        command=f"churnwatch policy set holdout_share={share:g}",
    )


def what_a_holdout_shows(alerts_a_week: float, share: float, definition: Definition) -> str:
    """A sentence for a shop that has yet to choose one. It assumes the worst case, that half of those alerted stay."""
    at_risk = alerts_a_week * PATIENCE_WEEKS
    opening = (
        f"A hold-out of {share:.0%} would get about {at_risk * share:,.0f} of these customers in {PATIENCE_WEEKS} weeks"
    )
    if at_risk * share < FEWEST:
        return f"{opening}. That is too few to show any effect, so it would only keep alerts from you."
    effect = STANDARD_ERRORS * math.sqrt(0.25 / (at_risk * share * (1 - share)))
    return (
        f"{opening}. Another {definition.horizon / DAY:g} days later, it could show that your work makes "
        f"{100 * effect:.0f} more in 100 {definition.words.stay}, but no smaller effect."
    )


def measure_results(
    follow_up: FollowUp, contacts: Iterable[Note], holdout_share: float, sample_share: float
) -> Results:
    by_campaign: dict[str, list[Note]] = defaultdict(list)
    for note in contacts:
        by_campaign[note.name].append(note)
    comparable = np.flatnonzero(follow_up.comparable)
    raises = Timeline(follow_up.indices[comparable], follow_up.times[comparable])
    alert_at_rank = comparable[np.argsort(follow_up.indices[comparable], kind="stable")]

    def after_alerts(notes: list[Note]) -> Cohort:
        """The contacts that followed an alert while its customer was undecided, each with the latest such alert."""
        indices = np.array([follow_up.owner_of.get(note.customer, -1) for note in notes], np.int64)
        times = np.array([note.time for note in notes], np.int64)
        ranks = raises.rank(indices, times + 1) - 1
        group = Cohort(alert_at_rank[ranks], times)
        return group.take((ranks >= 0) & (raises.indices[ranks] == indices) & follow_up.undecided(*group))

    groups = {name: after_alerts(notes) for name, notes in by_campaign.items()}
    reached = np.concatenate([NOBODY.alerts, *(group.alerts for group in groups.values())])
    people = {name: len({note.customer for note in notes}) for name, notes in by_campaign.items()}
    latest = sorted(by_campaign, key=lambda name: (-max(note.time for note in by_campaign[name]), name))
    largest = sorted(latest, key=lambda name: -len(groups[name].alerts))
    shown = {*largest[:LARGEST_SHOWN], *latest[:LATEST_SHOWN]}
    campaigns = [_campaign(follow_up, name, groups[name], people[name]) for name in latest if name in shown]

    overall = _overall(follow_up, comparable)
    definition = follow_up.definition
    has_holdout = bool(holdout_share or follow_up.held_out[comparable].any())
    tried = sum(bool(each.p_values) for each in campaigns)
    needs_plan = not holdout_share and not overall.p_values
    return Results(
        as_of=format_iso(follow_up.until),
        days=definition.horizon / DAY,
        subscriptions=definition.renews_by_itself,
        alerts=with_verdict(overall, definition, 1, has_holdout=has_holdout),
        campaigns=[with_verdict(each, definition, tried, has_holdout=has_holdout) for each in campaigns],
        more_campaigns=len(by_campaign) - len(shown),
        held_out_contacted=len(np.unique(follow_up.indices[reached[follow_up.held_out[reached]]])),
        sample_share=sample_share,
        plan=plan_holdout(follow_up, overall.result, sample_share) if needs_plan else None,
    )


def _overall(follow_up: FollowUp, alerts: Ints) -> Compared:
    """Compare alerts as a randomised trial. A customer counts once, as the team's work changes who is alerted again."""
    everyone = Cohort(alerts, follow_up.times[alerts])
    held = follow_up.held_out[alerts]
    alerted = _first_of_each(follow_up, everyone.take(~held))
    if held.any():
        trial = _first_of_each(follow_up, everyone.take(everyone.starts >= everyone.starts[held].min()))
        held = follow_up.held_out[trial.alerts]
        if compared := _compared(follow_up, None, trial.take(~held), trial.take(held), len(alerted.alerts)):
            return compared
    return _alone(follow_up, None, alerted, len(alerted.alerts))


def _campaign(follow_up: FollowUp, name: str, contacts: Cohort, people: int) -> Compared:
    contacted = _first_of_each(follow_up, contacts.take(~follow_up.held_out[contacts.alerts]))
    held_out = in_the_same_state(follow_up, contacted) if len(contacted.alerts) >= FEWEST else NOBODY
    return _compared(follow_up, name, contacted, held_out, people) or _alone(follow_up, name, contacted, people)


def _first_of_each(follow_up: FollowUp, group: Cohort) -> Cohort:
    group = group.take(np.argsort(group.starts, kind="stable"))
    return group.take(np.unique(follow_up.indices[group.alerts], return_index=True)[1])


def _lengths(follow_up: FollowUp) -> list[int]:
    """The lengths of follow-up to try, with the longest first."""
    horizon = follow_up.definition.horizon
    return [horizon, *(length for length in EARLY_LOOKS if length < horizon)]


def _compared(follow_up: FollowUp, campaign: str | None, treated: Cohort, held: Cohort, people: int) -> Compared | None:
    """Compare the two sides over the longest follow-up that enough customers on each side have completed."""

    def customers(group: Cohort) -> int:
        return len(np.unique(follow_up.indices[group.alerts]))

    for length in _lengths(follow_up):
        ripe = [group.take(group.starts + length <= follow_up.until) for group in (treated, held)]
        if min(map(customers, ripe)) < FEWEST:
            continue
        matched = match(follow_up, *ripe)
        if min(customers(matched.treated), held_out := customers(matched.held_out)) < FEWEST:
            continue
        (returned, p_returned), (spend, p_spend) = (
            compare(*_sides(follow_up, matched, length, is_share=is_share), is_share=is_share)
            for is_share in (True, False)
        )
        counts = _counts(follow_up, campaign, treated, customers(matched.treated), people, length)
        return Compared(replace(counts, held_out=held_out, returned=returned, spend=spend), (p_returned, p_spend))
    return None


def _sides(follow_up: FollowUp, matched: Match, length: int, *, is_share: bool) -> tuple[Side, Side]:
    # Someone with little usual spend, or none, may still place an ordinary order.
    least_scale = float(follow_up.value[matched.treated.alerts].mean()) / 4 or 1.0

    def side(group: Cohort, weights: Floats) -> Side:
        alerts, starts = group
        scales = follow_up.value[alerts] + least_scale
        counts = days_left(follow_up, group), follow_up.earlier_alerts[alerts]
        traits = np.column_stack([follow_up.risk[alerts], np.log(scales), *np.log1p(counts)])
        if is_share:
            outcomes = follow_up.returned(alerts, starts + length).astype(np.float64)
            scales = np.ones(len(alerts))
        else:
            outcomes = follow_up.spend(alerts, starts, starts + length).astype(np.float64)
        return Side(outcomes, scales, traits, weights, follow_up.indices[alerts])

    return side(matched.treated, np.ones(len(matched.treated.alerts))), side(matched.held_out, matched.weights)


def _alone(follow_up: FollowUp, campaign: str | None, treated: Cohort, people: int) -> Compared:
    """The treated customers' own figures, for when there is no hold-out to compare them with."""
    for length in _lengths(follow_up):
        alerts, starts = treated.take(treated.starts + length <= follow_up.until)
        if len(alerts) >= max(min(FEWEST, len(treated.alerts) / 2), 1):
            returned = Measure(float(follow_up.returned(alerts, starts + length).mean()))
            spend = Measure(float(follow_up.spend(alerts, starts, starts + length).mean()))
            counts = _counts(follow_up, campaign, treated, len(alerts), people, length)
            return Compared(replace(counts, returned=returned, spend=spend))
    waiting = len(treated.alerts)
    counts = _counts(follow_up, campaign, treated, 0, people, follow_up.definition.horizon)
    so_far = follow_up.returned(treated.alerts, np.full(waiting, follow_up.until))
    return Compared(replace(counts, too_recent=waiting, returned_so_far=int(so_far.sum()), left_out=people - waiting))


def _counts(
    follow_up: FollowUp, campaign: str | None, treated: Cohort, counted: int, people: int, length: int
) -> Result:
    recent = treated.alerts[treated.starts + length > follow_up.until]
    return Result(
        campaign=campaign,
        days=length / DAY,
        early=length < follow_up.definition.horizon,
        customers=counted,
        too_recent=len(recent),
        returned_so_far=int(follow_up.returned(recent, np.full(len(recent), follow_up.until)).sum()),
        left_out=people - counted - len(recent),
    )

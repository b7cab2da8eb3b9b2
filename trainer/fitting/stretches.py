"""The stretch of time after each event, from which training draws its moments."""

import numpy as np

from churn_core.arrays import Ints, Mask, Structs, ranges
from churn_core.definitions.base import Definition
from churn_core.events.facts import facts_after_each_row
from churn_core.events.rows import TRAIT
from churn_core.events.window import Windows
from churn_core.times import FOREVER

STRETCH = np.dtype(
    [
        ("opens", "i8"),
        ("active", "i8"),  # how long it lasts before the customer lapses
        ("outcome", "i8"),  # when the next order, or the cancellation, comes
        ("weight", "f8"),  # how many stretches it stands for
        ("mass", "f8"),  # its chance of being drawn, in weighted milliseconds
    ]
)
MOST_SAMPLED_ROWS = 1_000_000


def stretches_of(definition: Definition, histories: Windows, since: int, until: int) -> Structs:
    rows, facts = histories.rows, facts_after_each_row(histories)
    stretches = np.zeros(len(rows), STRETCH)
    stretches["opens"] = opens = np.maximum(rows["time"] + 1, since)
    closes = np.minimum(_next_time(histories, np.ones(len(rows), np.bool_)) + 1, until)
    closes = np.where(definition.has_risk(facts), np.maximum(closes, opens), opens)
    lapses = np.clip(definition.lapses_at(facts), opens, closes)
    is_outcome = definition.is_outcome(rows) & ~rows["ignored"]
    stretches["active"], stretches["outcome"], stretches["weight"] = (
        lapses - opens,
        _next_time(histories, is_outcome),
        1,
    )
    stretches["mass"] = lapses - opens + definition.lapsed_weight * (closes - lapses)
    return stretches


def as_served(histories: Windows, stretches: Structs) -> tuple[Windows, Structs]:
    """Windows in which every stretch that can be drawn follows just the events that serving had then.

    Until a history first meets a limit, it is its own window. After that, each event has a window of its own. A sample
    of those is added, each with only its last stretch, weighted to stand for the rest.
    """
    whole = _rows_before_eviction(histories)
    later = ranges(histories.bounds[:-1] + whole, histories.lengths - whole)
    later = later[stretches["mass"][later] > 0]
    if not len(later):
        return histories, stretches
    mass, owners = np.cumsum(stretches["mass"][later]), histories.owners
    count = min(4 * len(later), int(MOST_SAMPLED_ROWS / (later - histories.bounds[owners[later]]).mean()) + 1)
    rows, times_drawn = np.unique(
        later[np.searchsorted(mass, (np.arange(count) + 0.5) * mass[-1] / count)], return_counts=True
    )
    sampled = histories.take(owners[rows], rows + 1 - histories.bounds[owners[rows]]).with_rules()
    last = stretches.take(rows)
    last["weight"] = times_drawn * mass[-1] / count / last["mass"]
    last["mass"] *= last["weight"]
    theirs = np.zeros(len(sampled.rows), STRETCH)
    theirs[sampled.bounds[1:] - 1] = last
    early = histories.take(np.arange(len(whole)), whole), stretches.take(ranges(histories.bounds[:-1], whole))
    return Windows.join([early[0], sampled]), np.concatenate([early[1], theirs])


def _rows_before_eviction(histories: Windows) -> Ints:
    """How many of each history's first rows a window holds whole. Old values of traits make no difference."""

    def are_whole(chosen: Ints, lengths: Ints) -> Mask:
        some = histories.take(chosen, lengths)
        before, after = (each.where(each.rows["kind"] != TRAIT).lengths for each in (some, some.with_rules()))
        same: Mask = before == after
        return same

    high = histories.lengths
    low = np.where(are_whole(np.arange(len(high)), high), high, 0)
    while len(unsure := np.flatnonzero(high - low > 1)):
        middle = (low + high)[unsure] // 2
        fits = are_whole(unsure, middle)
        low[unsure[fits]], high[unsure[~fits]] = middle[fits], middle[~fits]
    return low


def _next_time(windows: Windows, marked: Mask) -> Ints:
    """For each row, the time of the same customer's next marked row, or FOREVER."""
    marks = np.append(np.flatnonzero(marked), len(marked))
    following = marks[np.cumsum(marked)]
    times = np.append(windows.rows["time"], FOREVER)[following]
    return np.where(following < np.repeat(windows.bounds[1:], windows.lengths), times, FOREVER)

"""Synthetic subscribers, with one cause of churn that only the order of events reveals.

Now and then a subscriber has card trouble: a `payment_failed` and a `card_updated`, minutes apart. If
the update comes second, all is well. If the failure comes second, the new card has failed too, and they
are likely to cancel within weeks. Counts and recencies are the same either way.
"""

from dataclasses import dataclass

import numpy as np

from tests.harness.events import day, event, when

PLANS = {"basic": (9.0, 0.0016), "plus": (19.0, 0.001), "pro": (49.0, 0.0005)}
"""Each plan's monthly price, and its daily chance of a cancellation with no particular cause."""
CAUSE = "payment_failed"
CAUSE_LASTS_DAYS = 40


@dataclass(frozen=True)
class Subscribers:
    events: list
    troubled: dict
    """The times at which each subscriber met the planted cause."""


def subscribers(count=2000, days=360, seed=0):
    rng, events, troubled = np.random.default_rng(seed), [], {}
    for number in range(count):
        customer, joined, plan = f"s{number}", rng.uniform(0, days), str(rng.choice(list(PLANS)))
        price, hazard = PLANS[plan]
        leaves = joined + rng.exponential(1 / hazard)
        story = [event(customer, joined, "signup"), event(customer, joined, "profile", traits={"plan": plan})]

        def moments(every, joined=joined):
            return joined + np.cumsum(rng.exponential(every, int(3 * days / every) + 3))

        for at in moments(every=40):
            pair = ["card_updated", CAUSE] if (bad := rng.random() < 0.12) else [CAUSE, "card_updated"]
            story += [event(customer, at, pair[0]), event(customer, at + rng.uniform(0.002, 0.02), pair[1])]
            if bad and at < leaves:
                troubled.setdefault(customer, []).append(day(at))
                if rng.random() < 0.75:
                    leaves = min(leaves, at + rng.uniform(5, CAUSE_LASTS_DAYS))
        story += [event(customer, at + 0.001, amount=price) for at in np.arange(joined, days, 30)]
        for kind, every in (("login", rng.uniform(5, 25)), ("ticket", 150), ("pause", 400)):
            story += [event(customer, at, kind) for at in moments(every)]
        events += [e for e in story if when(e) < day(min(leaves, days))]
        if leaves < days:
            events.append(event(customer, leaves, "cancel"))
    return Subscribers(sorted(events, key=when), troubled)

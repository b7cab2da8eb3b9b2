"""A synthetic software service, whose accounts use it less and less before they cancel.

Accounts work on weekdays, at rates from twice a month to twice a day. Healthy ones have good and bad weeks, and take
holidays. Some may begin with a trial of 14 days, or pay by the year. A few cancel with no sign at all.
"""

from dataclasses import dataclass

import numpy as np

from churn_core.times import DAY, parse_iso
from tests.harness.events import day, event, when

TRIAL_DAYS = 14


@dataclass(frozen=True)
class Saas:
    events: list
    fading: dict
    """For each account whose use fades: when that begins, and when it cancels."""
    cancels: dict


def saas(count=2400, days=420, seed=0, yearly_share=0.0, trial_share=0.0):
    rng, events, fading, cancels = np.random.default_rng(seed), [], {}, {}
    for number in range(count):
        account, joined = f"a{number}", rng.uniform(0, 0.85 * days)
        yearly, trial = rng.random() < yearly_share, TRIAL_DAYS * (rng.random() < trial_share)
        price = float(rng.choice([29, 79, 199], p=[0.55, 0.3, 0.15])) * (10 if yearly else 1)
        fades = joined + 30 + rng.exponential(700)
        leaves = fades + rng.uniform(45, 100)
        if trial and rng.random() < 0.4:
            leaves, fades = joined + trial - rng.uniform(0, 3), np.inf
        elif (sudden := joined + rng.exponential(8000)) < fades:
            leaves, fades = sudden, np.inf
        else:
            fading[account] = day(fades), day(leaves)
        cancels[account] = day(leaves)

        dates = np.arange(int(joined) + 1, min(int(leaves), days))
        weeks = rng.gamma(8, 1 / 8, days // 7 + 1) * (rng.random(days // 7 + 1) > 0.06)
        rates = np.clip(rng.lognormal(-0.4, 0.7), 0.08, 2) * weeks[dates // 7] * np.where(dates % 7 < 5, 1.3, 0.15)
        rates *= 0.5 ** (np.maximum(dates - fades, 0) / 10)
        sessions = dates.repeat(rng.poisson(rates))
        plan = {"subscription_id": account, "period": "1y" if yearly else "1mo", "amount": price}
        payments = np.arange(joined + trial + 0.001, min(leaves, days), 365.25 if yearly else 30.44)
        events += [event(account, joined, "signup", **plan), *(event(account, at, **plan) for at in payments)]
        events += [event(account, at, "session") for at in sessions + rng.uniform(0.35, 0.75, len(sessions))]
        if leaves < days:
            events.append(event(account, leaves, "cancel", subscription_id=account))
    return Saas(sorted(events, key=when), fading, cancels)


def warnings_of(raises, service, start, until):
    """How many accounts were raised in a period, and how many of them were healthy.

    Also gives the days of warning for each account that began to fade in the period, and is zero for one that got none.
    """
    raised, healthy, first_warned = set(), set(), {}
    for alert in raises:
        account, at = alert.subject, parse_iso(alert.time)
        fades = account in service.fading and at >= service.fading[account][0]
        if fades:
            first_warned.setdefault(account, at)
        if start <= at < until:
            raised.add(account)
            healthy |= set() if fades else {account}
    ended = when(service.events[-1])
    leads = [
        (cancels - first_warned.get(account, cancels)) / DAY
        for account, (fades, cancels) in service.fading.items()
        if start <= fades < until and cancels < ended
    ]
    return len(raised), len(healthy), leads

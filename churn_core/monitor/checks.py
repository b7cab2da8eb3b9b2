"""A check: score some customers, put them to the policy, record what it decides, and set their timers."""

from dataclasses import dataclass, replace

import numpy as np

from churn_core.alerts.lookahead import next_check
from churn_core.alerts.policy import Cases
from churn_core.arrays import Floats, Ints, Mask, put
from churn_core.events.facts import has_joined
from churn_core.events.renewals import own_orders
from churn_core.model.scoring import Model
from churn_core.model.snapshot import Snapshot
from churn_core.monitor.announcing import announce_alerts, announce_scores
from churn_core.monitor.context import Context
from churn_core.monitor.customers import READY, Customers
from churn_core.times import FOREVER, HOUR

RECHECK = 12 * HOUR
"""How often to check someone with events dated far ahead of the clock."""


@dataclass(frozen=True)
class ModelEvidence:
    """Answers the policy's further questions about the customers of one check."""

    customers: Customers
    checked: Ints
    now: Ints
    snapshot: Snapshot

    @staticmethod
    def gather(customers: Customers, chosen: Ints, now: Ints, model: Model) -> "ModelEvidence":
        return ModelEvidence(customers, chosen, now, customers.snapshot(model, chosen, now))

    def cases(self) -> Cases:
        status, facts = self.customers.status.take(self.checked), self.customers.facts.take(self.checked)
        return Cases(status, facts, self.now, self.snapshot.risk(self.now), self.snapshot.scored, self)

    def ids(self, chosen: Ints) -> list[str]:
        return [self.customers.ids[index] for index in self.checked[chosen].tolist()]

    def risk_at(self, chosen: Ints, times: Ints) -> Floats:
        return self.snapshot.risk(times, chosen)

    def effect_of_interactions(self, chosen: Ints) -> Floats:
        windows = self.customers.windows(self.checked[chosen]).before(self.snapshot.facts["last_order"][chosen] + 1)
        at = self.snapshot.facts["last_row"][chosen] + 1
        return self.snapshot.risk(at, chosen) - Snapshot.of(self.snapshot.model, windows).risk(at)

    def only_renewed(self, chosen: Ints, since: Ints) -> Mask:
        windows = self.customers.windows(self.checked[chosen])
        periods = self.snapshot.model.definition.billing(self.snapshot.facts.take(chosen))[1]
        theirs = own_orders(windows, periods) & (windows.rows["time"] > since[windows.owners])
        renewed: Mask = windows.where(theirs).lengths == 0
        return renewed

    def as_of(self, chosen: Ints, at: int) -> Cases:
        past = self.gather(self.customers, self.checked[chosen], np.full(len(chosen), at), self.snapshot.model)
        return replace(past.cases(), facts=past.snapshot.facts)


def check(
    customers: Customers, chosen: Ints, now: Ints, context: Context, *, adapting: bool = False, releasing: bool = False
) -> None:
    """With `adapting`, these customers were last checked under another model or policy.

    With `releasing`, they are at risk with no alert so far, and are to have it now.
    """
    policy, tracking = context.policy, customers.tracking
    generations, old_due = tracking["generation"][chosen], tracking["due"][chosen]
    tracking["generation"][chosen], tracking["due"][chosen], customers.changed[chosen] = (
        context.generation,
        FOREVER,
        True,
    )
    status, facts = customers.status.take(chosen), customers.facts.take(chosen)

    # A clear is not dated before its raise, nor before the order or the cancellation that brings it.
    now = np.maximum(now, status["raised_at"] * status["at_risk"])
    now = np.maximum(
        now, (np.maximum(facts["last_order"], facts["last_cancel"]) + 1) * (policy.settled(status, facts) != 0)
    )
    joined = has_joined(facts)
    if not joined.any():
        return
    chosen, now = chosen[joined], now[joined]
    evidence = ModelEvidence.gather(customers, chosen, now, context.require_model())
    cases = evidence.cases()
    if adapting:
        cases = replace(
            cases, status=policy.adapt(cases, generations[joined] < context.policy_version, old_due[joined])
        )

    if releasing:
        decisions = policy.release(cases)
    else:
        decisions = policy.decide(cases, context.clock, context.since, context.capacity)
    cases = replace(cases, status=decisions.status)
    put(customers.status, chosen, decisions.status)
    stages = policy.stages(cases.status, cases.facts, cases.risk, now)
    announce_alerts(customers, chosen, cases, decisions.actions, stages, evidence.snapshot, context)
    announce_scores(customers, chosen, cases, stages, context)

    due = next_check(policy, cases)
    # The check above ignored events dated after `now`, so schedule another for when the clock reaches them.
    last_row = cases.facts["last_row"]
    due = np.where(last_row >= now, np.minimum(due, np.minimum(last_row + 1, now + RECHECK)), due)
    tracking["due"][chosen] = np.where(decisions.over_capacity, READY, np.where(decisions.ahead, now, due))

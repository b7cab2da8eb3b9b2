"""Raising customers who are at risk and have had no alert: the queue under a weekly limit, and `announce`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from churn_core.alerts.capacity import bids, those_who_fit
from churn_core.alerts.policy import ALLOWANCE, QUEUED
from churn_core.arrays import Ints
from churn_core.monitor.advance import NO_EVENTS, advance
from churn_core.monitor.checks import ModelEvidence, check
from churn_core.monitor.customers import Context, Customers


class Candidate(NamedTuple):
    rank: float
    customer: str
    held_out: bool
    sequence: int
    """The sequence number that the customer's raise would have."""


def most_weighed(room: int) -> int:
    """How many of the queue, from the most valuable down, compete for this many places."""
    return 2000 + 4 * room


def candidates(customers: Customers, context: Context, *, queue_only: bool) -> list[Candidate]:
    """The customers who could be raised now. They are ranked by bid if `queue_only`, and otherwise by priority."""
    unsent = customers.status["unsent"]
    policy = context.policy
    chosen = np.flatnonzero(unsent == QUEUED if queue_only else unsent != 0)
    now = _moments(customers, chosen, context)
    cases = ModelEvidence.gather(customers, chosen, now, context.require_model()).cases()
    ranks = bids(policy, cases) if queue_only else policy.priorities(cases.facts, cases.risk, now)
    released = policy.release(cases)
    raised = np.flatnonzero(released.actions)
    columns = ranks, released.status["held_out"], released.status["sequence"]
    ranks_of, held_out, sequences = (column[raised].tolist() for column in columns)
    return list(map(Candidate, ranks_of, cases.evidence.ids(raised), held_out, sequences))


def best_of(everyone: list[Candidate], room: int) -> list[Candidate]:
    ranked = sorted(everyone, reverse=True)
    return ranked[: those_who_fit(np.array([each.held_out for each in ranked], np.bool_), room)]


def release(customers: Customers, context: Context) -> None:
    """Raise these customers, unless something has changed since they were chosen."""
    advance(customers, NO_EVENTS, replace(context, capacity=0))
    chosen = np.flatnonzero(customers.status["unsent"])
    check(customers, chosen, _moments(customers, chosen, context), context, releasing=True)


def enqueue(customers: Customers, context: Context) -> None:
    """Let those of these customers who have had no alert compete for the coming places."""
    advance(customers, NO_EVENTS, replace(context, capacity=0))
    chosen = np.flatnonzero(customers.status["unsent"])
    customers.status["unsent"][chosen] = QUEUED
    check(customers, chosen, _moments(customers, chosen, context), context)


def _moments(customers: Customers, chosen: Ints, context: Context) -> Ints:
    """When to judge each customer: at the clock, or just after an event a little ahead of it that may explain their
    risk.
    """
    moments: Ints = (customers.facts["last_row"][chosen] + 1).clip(context.clock, context.clock + ALLOWANCE)
    return moments

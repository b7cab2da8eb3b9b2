"""Decisions become messages. Reasons are worked out only here, so other events pay nothing for them."""

import msgspec
import numpy as np

from churn_core.alerts.alert import TRIGGERS, make_alerts
from churn_core.alerts.policy import Action, Cases, is_raise
from churn_core.alerts.scores import AT_RISK, BAND_NAMES, SLIPPING, STAGE_NAMES, UNSCORED, ScoreChange, band_of
from churn_core.arrays import Ints
from churn_core.events.rows import CONTACT
from churn_core.explain.reasons import explain
from churn_core.model.snapshot import Snapshot
from churn_core.monitor.context import Context
from churn_core.monitor.customers import Customers
from churn_core.times import DAY, format_times

_encode = msgspec.json.Encoder().encode


def announce_alerts(
    customers: Customers, chosen: Ints, cases: Cases, actions: Ints, stages: Ints, snapshot: Snapshot, context: Context
) -> None:
    """`cases` holds the new statuses."""
    sent = np.flatnonzero(actions)
    if not len(sent):
        return
    now, facts, actions = cases.now[sent], cases.facts.take(sent), actions[sent]
    triggers = [TRIGGERS[action] for action in actions.tolist()]
    alerts = make_alerts(
        context.group, context.policy, snapshot.model.card.version, cases.evidence.ids(sent), triggers,
        cases.status.take(sent), facts, cases.risk[sent], stages[sent], now,
    )  # fmt: skip
    customers.alerts += zip(chosen[sent].tolist(), alerts, strict=True)
    if not len(raised := np.flatnonzero(is_raise(actions))):
        return
    windows = customers.windows(chosen[sent[raised]])
    explanations = explain(snapshot.take(sent[raised]), windows, now[raised])
    owners, rows = raised[windows.owners], windows.rows
    age = now[owners] - rows["time"]
    news = (age > 0) & (age <= 2 * DAY) & (rows["kind"] != CONTACT) & ~rows["ignored"]
    had_news = (actions == Action.RAISE.value) & (np.bincount(owners[news], minlength=len(sent)) > 0)
    for index, explanation in zip(raised.tolist(), explanations, strict=True):
        data = alerts[index].data
        data.reasons, data.attention, data.summary = explanation
        if had_news[index] and data.reasons[0].fact != "silence":
            data.trigger = "event"


def announce_scores(customers: Customers, chosen: Ints, cases: Cases, stages: Ints, context: Context) -> None:
    """Keep the scores topic and the lists in step with each band and stage. Neither shows the control group."""
    tracking, policy, scored = customers.tracking, context.policy, cases.has_risk
    old_bands, was_shown = tracking["band"][chosen], tracking["on_scores_topic"][chosen]
    # Events a little ahead of the clock have set the band already, from a later risk than this.
    ahead = cases.facts["last_row"] - cases.now
    overtaken = (ahead >= 0) & (ahead < DAY) & (old_bands != UNSCORED)
    bands = np.where(overtaken, old_bands, band_of(cases.risk, policy.thresholds(cases.facts)) * scored)
    stages = np.where(
        overtaken & (stages != AT_RISK) & (tracking["stage"][chosen] != AT_RISK), tracking["stage"][chosen], stages
    )
    shown = bands != UNSCORED
    if policy.holdout_share or cases.status["held_out"].any():
        shown &= ~policy.hidden(cases.evidence.ids(np.arange(len(chosen))), cases.status)
    news = np.flatnonzero(shown & (~was_shown | (bands != old_bands) | (stages != tracking["stage"][chosen])))
    tracking["band"][chosen], tracking["stage"][chosen], tracking["on_scores_topic"][chosen] = bands, stages, shown
    lists = np.where(policy.on_the_list(cases.status, cases.facts, cases.now), AT_RISK, stages * (stages >= SLIPPING))
    tracking["listed_as"][chosen], tracking["listed_spend"][chosen] = lists * shown, 0
    if len(listed := np.flatnonzero(lists)):
        tracking["listed_spend"][chosen[listed]] = policy.values(cases.facts.take(listed))

    customers.scores += [(index, b"") for index in chosen[was_shown & ~shown].tolist()]
    version, ids = context.require_model().card.version, customers.ids
    columns = (each[news].tolist() for each in (chosen, cases.risk.round(6), bands, stages))
    customers.scores += [
        (index, _encode(ScoreChange(ids[index], risk, BAND_NAMES[band], STAGE_NAMES[stage], time, version)))
        for index, risk, band, stage, time in zip(*columns, format_times(cases.now[news]), strict=True)
    ]

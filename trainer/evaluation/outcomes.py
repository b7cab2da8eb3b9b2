"""Judging the alerts that really went out, once a horizon has passed since each."""

import math
from collections.abc import Iterable

import msgspec
import numpy as np
from scipy.stats import binomtest

from churn_core.alerts.alert import RAISED, Alert
from churn_core.alerts.outcomes import CalibrationBin, Outcomes, Rate
from churn_core.arrays import Mask
from churn_core.events.log import EventLog
from churn_core.model.card import Churn
from churn_core.times import DAY, format_date, parse_iso
from churn_io.settings import Settings
from churn_io.store import Store
from trainer.evaluation.intervals import CALIBRATION_BINS, calibration_error
from trainer.evaluation.scorecard import Judge
from trainer.history.archive import Archive
from trainer.history.backfill import complete_until
from trainer.refresh import churn_in_force

FEWEST = 30
MOST_ROWS = 5_000_000
"""A larger archive is sampled by customer."""


def measure_outcomes(store: Store, archive: Archive, settings: Settings) -> Outcomes:
    """Also leaves them in Redis, for the console."""
    outcomes = judge_alerts(archive.alerts(), archive.sample(MOST_ROWS), churn_in_force(store, settings))
    store.control.save_outcomes(outcomes)
    return outcomes


def judge_alerts(alerts: Iterable[Alert], log: EventLog, churn: Churn) -> Outcomes:
    index, until = {customer: number for number, customer in enumerate(log.customers)}, complete_until(log, churn)
    raised = {
        alert.id: (
            parse_iso(alert.time),
            index[alert.subject],
            alert.data.horizon_days * DAY,
            alert.data.risk,
            alert.data.held_out,
        )
        for alert in alerts
        if alert.type == RAISED and alert.subject in index
    }
    table = np.array(sorted(raised.values())).reshape(-1, 5)
    ends = np.sort(table[:, 0] + table[:, 2])
    ripe = table[table[:, 0] + table[:, 2] <= until]
    if len(ripe) < FEWEST:
        when = f" That will be on {format_date(int(ends[FEWEST - 1]))}." if len(ends) >= FEWEST else ""
        summary = (
            f"It is too early: {len(ripe)} of {len(raised):,} alerts are a horizon old, and it takes {FEWEST}.{when}"
        )
        return Outcomes(summary=summary, raised=len(raised), judged=len(ripe))

    times, owners, horizons = ripe[:, :3].astype(np.int64).T
    risk, held_out = ripe[:, 3], ripe[:, 4] > 0
    churned = Judge(log, churn, 0, 0, until).next_outcome(owners, times) < times + horizons
    churned = churned if churn == "cancel" else ~churned
    precision, bins = _rate(churned), np.minimum(risk * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(np.int64)
    outcomes = Outcomes(
        summary=f"Of {len(ripe):,} alerts old enough to judge, {precision.value:.0%} were followed by churn "
        f"({precision.low:.0%} to {precision.high:.0%}); the model had said {risk.mean():.0%}.",
        raised=len(raised),
        judged=len(ripe),
        precision=precision,
        mean_risk=float(risk.mean()),
        ece=calibration_error(churned, risk),
        calibration=[
            CalibrationBin(float(risk[bins == b].mean()), float(churned[bins == b].mean()), int((bins == b).sum()))
            for b in np.unique(bins)
        ],
    )
    # Compare like with like: from when there was a hold-out, and each customer once, by their first alert.
    trial = np.flatnonzero(times >= times[held_out].min()) if held_out.any() else np.zeros(0, np.int64)
    first = trial[np.unique(owners[trial], return_index=True)[1]]
    return _with_lift(outcomes, ~churned[first[~held_out[first]]], ~churned[first[held_out[first]]])


def _with_lift(outcomes: Outcomes, alerted_returned: Mask, held_out_returned: Mask) -> Outcomes:
    if min(len(alerted_returned), len(held_out_returned)) < FEWEST:
        lack = (
            f"It is too early to compare with the hold-out, which has {len(held_out_returned)} of the {FEWEST} needed."
        )
        remark = lack if len(held_out_returned) else "With no held-out alerts to judge, their effect cannot be told."
        return msgspec.structs.replace(outcomes, summary=f"{outcomes.summary} {remark}")
    alerted, held = _rate(alerted_returned), _rate(held_out_returned)
    # Newcombe's interval for a difference, from the two Wilson intervals.
    gap = alerted.value - held.value
    low = gap - math.hypot(alerted.value - alerted.low, held.high - held.value)
    high = gap + math.hypot(alerted.high - alerted.value, held.value - held.low)
    remark = (
        f"{alerted.value:.0%} of alerted customers came back or stayed, against {held.value:.0%} of those held out: "
        f"a difference of {100 * low:+.0f} to {100 * high:+.0f} points" + ", which may be none" * (low <= 0 <= high)
    )
    lift = Rate(gap, low, high, alerted.count + held.count)
    return msgspec.structs.replace(
        outcomes, summary=f"{outcomes.summary} {remark}.", alerted_return=alerted, held_out_return=held, lift=lift
    )


def _rate(flags: Mask) -> Rate:
    interval = binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return Rate(float(flags.mean()), float(interval.low), float(interval.high), len(flags))

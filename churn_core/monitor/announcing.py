"""Actions become alerts, and risks bands. Reasons are worked out only here, so other events pay nothing for them."""

import msgspec
import numpy as np

from churn_core.alerts.alert import TRIGGERS, make_alert
from churn_core.alerts.policy import Action, is_raise
from churn_core.alerts.scores import BAND_NAMES, UNSCORED, BandChange, band_of
from churn_core.arrays import Floats, Ints, Mask, Structs
from churn_core.explain.reasons import explain
from churn_core.model.snapshot import Snapshot
from churn_core.monitor.context import Context
from churn_core.monitor.customers import Records
from churn_core.times import DAY, format_iso

_encode = msgspec.json.Encoder().encode


def announce(
    records: Records,
    chosen: Ints,
    actions: Ints,
    now: Ints,
    risk: Floats,
    facts: Structs,
    snapshot: Snapshot,
    context: Context,
) -> None:
    """The records must have their new statuses, but still the time of the check before."""
    model, raised = snapshot.model, np.flatnonzero(is_raise(actions))
    explained = explain(snapshot.take(raised), records.windows.take(chosen[raised]), now[raised]) if len(raised) else []
    explanations, last_row = dict(zip(raised.tolist(), explained, strict=True)), facts["last_row"]
    unchecked = (last_row >= records.header["checked_at"][chosen]) & (last_row >= now - DAY) & (last_row < now)
    by_event = unchecked & (actions == Action.RAISE)
    for i, index in enumerate(chosen.tolist()):
        alert = make_alert(
            group=context.group,
            customer=records.customers[index],
            sequence=int(records.status["sequence"][index]),
            trigger="event" if by_event[i] else TRIGGERS[int(actions[i])],
            now=int(now[i]),
            risk=float(risk[i]),
            facts=facts[i],
            rows=records.windows.counted(index),
            policy=context.policy,
            model_version=model.card.version,
        )
        alert.data.held_out = bool(records.status["held_out"][index])
        if i in explanations:
            alert.data.reasons, alert.data.attention = explanations[i]
        records.alerts.append((index, alert))


def reband(records: Records, chosen: Ints, now: Ints, risk: Floats, scored: Mask, context: Context) -> None:
    """Tell the scores topic of each band that has changed. It hears nothing of the held-out."""
    bands = band_of(risk, context.policy.threshold) * scored
    moved = np.flatnonzero(bands != records.header["band"][chosen])
    records.header["band"][chosen] = bands
    customers = [records.customers[index] for index in chosen[moved].tolist()]
    version, columns = context.require_model().card.version, (chosen, bands, risk.round(6), now)
    stamps: dict[int, str] = {}
    rows = zip(customers, context.held_out(customers).tolist(), *(c[moved].tolist() for c in columns), strict=True)
    for customer, held_out, index, band, value, at in rows:
        if not held_out:
            stamp = stamps.get(at) or stamps.setdefault(at, format_iso(at))
            change = b"" if band == UNSCORED else _encode(BandChange(customer, value, BAND_NAMES[band], stamp, version))
            records.scores.append((index, "scores", change))

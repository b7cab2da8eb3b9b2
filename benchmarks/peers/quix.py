"""Quix Streams with its own state store, stepping the same network once for each event."""

from pathlib import Path
from typing import Any

from benchmarks.peers.meter import Meter
from benchmarks.peers.one_step import OneStep
from benchmarks.peers.quix_app import both_topics, new_app

meter = Meter()
step = OneStep(Path("model"))


def score(event: dict[str, Any], state: Any) -> float:
    stored, risk = step(state.get_bytes("customer"), event)
    state.set_bytes("customer", stored)
    meter.add(1)
    return risk


# With no changelog its state would not survive a lost disk, but it is at its fastest.
app = new_app(use_changelog_topics=False)
both_topics(app, "json").apply(score, stateful=True)
app.run()

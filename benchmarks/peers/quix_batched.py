"""The strongest peer: Quix Streams feeding the worker's own batch scoring and Redis commit from a sink.

As `quix_checking`, it also checks the customers of each batch, as the worker does.
"""

import os
from typing import Any

from quixstreams.sinks import BaseSink

from benchmarks.peers.batch_scoring import BatchScoring
from benchmarks.peers.meter import BATCH, Meter
from benchmarks.peers.quix_app import both_topics, new_app, settings

meter = Meter()
score_batch = BatchScoring(settings, checking=settings.group == "quix_checking")


class Scoring(BaseSink):
    def __init__(self) -> None:
        super().__init__()
        self._payloads: list[bytes] = []

    def add(self, value: bytes, *_: Any, **__: Any) -> None:
        self._payloads.append(value)

    def flush(self) -> None:
        payloads = self._payloads
        self._payloads = []
        score_batch(payloads)
        meter.add(len(payloads))


app = new_app(commit_every=int(os.environ[BATCH]))
both_topics(app, "bytes").sink(Scoring())
app.run()

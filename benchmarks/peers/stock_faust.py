"""Stock Faust's own batching around the worker's scoring code."""

import os
from typing import Any

from benchmarks.peers.batch_scoring import BatchScoring
from benchmarks.peers.meter import BATCH, Meter
from benchmarks.peers.stock import run_agent
from churn_io.settings import load_settings

settings = load_settings()
meter = Meter()
score_batch = BatchScoring(settings)


async def score(stream: Any) -> None:
    async for events in stream.noack_take(int(os.environ[BATCH]), within=10.0):
        score_batch([event.value for event in events])
        for event in events:
            await stream.ack(event)
        meter.add(len(events))


run_agent(settings, score, "raw")

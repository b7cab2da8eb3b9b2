"""The worker's own decoding, scoring and Redis commit, for peers that bring their own transport.

They run no clock, timers or outbox, so they do less than the worker does.
"""

import gc

import torch

from churn_core.events.log import LogBuilder
from churn_core.events.message import decode
from churn_core.monitor.ingest import ingest
from churn_core.monitor.live import LiveModel
from churn_core.settings import Settings
from churn_core.store import Store
from churn_core.times import wall_clock


class BatchScoring:
    def __init__(self, settings: Settings) -> None:
        torch.set_num_threads(1)
        self._live = LiveModel(Store(settings), settings)
        self._situation = self._live.situation()
        gc.freeze()

    def __call__(self, payloads: list[bytes]) -> None:
        builder = LogBuilder(wall_clock())
        for payload in payloads:
            builder.add(decode(payload))
        log = builder.build()
        self._live.transact(log.customers, lambda records, _, now: ingest(records, log, now), self._situation)

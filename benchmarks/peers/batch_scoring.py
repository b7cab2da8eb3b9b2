"""The worker's own decoding, scoring and Redis commit, for peers that bring their own transport.

They run no clock, timers or outbox, so they do less than the worker does.
"""

import torch

from churn_core.events.log import EventLog
from churn_core.monitor.ingest import ingest
from churn_io.clock import wall_clock
from churn_io.monitor.live import LiveModel
from churn_io.process import tune_memory_for_batches
from churn_io.settings import Settings
from churn_io.sources.plain import read_plain
from churn_io.store import Store


class BatchScoring:
    def __init__(self, settings: Settings) -> None:
        torch.set_num_threads(1)
        self._live = LiveModel(Store(settings), settings)
        self._situation = self._live.context()
        tune_memory_for_batches()

    def __call__(self, payloads: list[bytes]) -> None:
        log = EventLog.join([read_plain(payloads, "order", wall_clock())[0]])
        self._live.transact(log.customers, lambda records, _, now: ingest(records, log, now), self._situation)

"""Events from Kafka records."""

import logging
from collections.abc import Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from churn_core.errors import BadEvent
from churn_core.events.log import EventLog, LogBuilder
from churn_core.events.message import as_bad_event
from churn_io.settings import Settings
from churn_io.sources.messages import Dialects
from churn_io.sources.plain import PlainReader

log = logging.getLogger(__name__)


class Rejected(NamedTuple):
    partition: Any
    record: Any
    error: BadEvent


class TopicReader:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._dialects = settings, Dialects(settings.mapping)
        self._plain = PlainReader(settings.mapping)

    def read(self, fetched: Mapping[Any, Sequence[Any]], now: int) -> tuple[EventLog, list[Rejected]]:
        """The events in some partitions' records, and the records that are not events. No record makes it raise."""
        partitions, records = list(fetched), list(chain.from_iterable(fetched.values()))
        sources = np.arange(len(partitions)).repeat([len(theirs) for theirs in fetched.values()])
        of_orders = np.array([partition.topic == self._settings.orders_topic for partition in partitions], np.bool_)
        try:
            plain, others = self._plain.read(list(map(attrgetter("value"), records)), of_orders[sources], now)
        except Exception:
            log.exception("Reading a batch by the column failed; reading its messages one at a time")
            plain, others = EventLog.empty(), list(range(len(records)))
        builder, rejected = LogBuilder(now, self._settings.timezone), []
        for index in others:
            try:
                if message := self._dialects.read(records[index].value):
                    builder.add(message, "order" if of_orders[sources[index]] else "interaction")
            except Exception as error:
                rejected.append(Rejected(partitions[sources[index]], records[index], as_bad_event(error)))
        return EventLog.join([plain, builder.build()]) if others else plain, rejected

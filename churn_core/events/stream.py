"""Events from Kafka records."""

from collections.abc import Mapping, Sequence
from typing import Any

from churn_core.errors import BadEvent
from churn_core.events.dialects import Dialects
from churn_core.events.log import EventLog, LogBuilder
from churn_core.settings import Settings


def read_records(
    fetched: Mapping[Any, Sequence[Any]], settings: Settings, now: int
) -> tuple[EventLog, list[tuple[Any, BadEvent]]]:
    """The events in some partitions' records, in their order of arrival, and the records that are not events."""
    builder, rejected = LogBuilder(now, settings.timezone), []
    add, read = builder.add, Dialects(settings.mapping).read
    for partition, records in fetched.items():
        default_type = "order" if partition.topic == settings.orders_topic else "interaction"
        for record in records:
            try:
                if message := read(record.value):
                    add(message, default_type)
            except BadEvent as error:
                rejected.append((record, error))
    return builder.build(), rejected

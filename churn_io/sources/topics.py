"""Events from Kafka records."""

from collections.abc import Mapping, Sequence
from typing import Any

from churn_core.errors import BadEvent
from churn_core.events.log import EventLog, LogBuilder
from churn_io.settings import Settings
from churn_io.sources.messages import Dialects
from churn_io.sources.plain import read_plain


def read_records(
    fetched: Mapping[Any, Sequence[Any]], settings: Settings, now: int
) -> tuple[EventLog, list[tuple[Any, BadEvent]]]:
    """The events in some partitions' records, and the records that are not events."""
    builder, dialects = LogBuilder(now, settings.timezone), Dialects(settings.mapping)
    logs, rejected = [], []
    for topic in dict.fromkeys(partition.topic for partition in fetched):
        records = [record for partition, theirs in fetched.items() if partition.topic == topic for record in theirs]
        default_type = "order" if topic == settings.orders_topic else "interaction"
        if not settings.mapping:
            plain, others = read_plain([record.value for record in records], default_type, now)
            logs.append(plain)
            records = [records[index] for index in others]
        for record in records:
            try:
                if message := dialects.read(record.value):
                    builder.add(message, default_type)
            except BadEvent as error:
                rejected.append((record, error))
    return EventLog.join([*logs, builder.build()]), rejected

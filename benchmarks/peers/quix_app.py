"""What the two Quix Streams peers share."""

from typing import Any

from quixstreams import Application

from churn_io.settings import load_settings

settings = load_settings()


def new_app(**options: Any) -> Any:
    return Application(
        settings.kafka_brokers, consumer_group=settings.group, auto_offset_reset="earliest", loglevel="ERROR", **options
    )


def both_topics(app: Any, deserializer: str) -> Any:
    orders, interactions = (app.dataframe(app.topic(name, deserializer)) for name in settings.source_topics)
    return orders.concat(interactions)

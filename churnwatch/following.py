"""Reading the alert topic, and showing an alert on one line."""

from collections.abc import AsyncIterator

from churn_core.alerts.alert import RAISED, Alert, alerts_among
from churn_io import kafka
from churn_io.settings import Settings


async def follow_alerts(settings: Settings, *, from_start: bool) -> AsyncIterator[Alert]:
    async with kafka.Topics.open(settings) as topics:
        await topics.create_missing([settings.alerts_topic])
    reset = "earliest" if from_start else "latest"
    consumer = kafka.new_consumer(settings, settings.alerts_topic, auto_offset_reset=reset, fetch_max_wait_ms=100)
    async with kafka.started(consumer, settings):
        async for record in consumer:
            for alert in alerts_among([record]):
                yield alert


def alert_line(alert: Alert) -> str:
    data = alert.data
    what = "RAISED " if alert.type == RAISED else "cleared"
    customer = data.customer_id.replace("\n", "\\n")
    return f"{alert.time[:16].replace('T', ' ')}  {what}  {customer:<8}  risk {data.risk:.2f}  {data.summary}"

"""Commands that run for good."""

import asyncio

from churn_core.settings import Settings
from churnwatch.cli.options import HTTP, KAFKA, READING, REDIS, with_settings


@with_settings(*KAFKA, "dead_letter_topic", *REDIS, "threshold", "device", *READING, *HTTP)
def worker(settings: Settings) -> None:
    """Run the Faust worker: read events, keep customers' state, and send alerts."""
    from churn_core.process import start_logging
    from stream_app.worker import serve

    start_logging()
    asyncio.run(serve(settings))

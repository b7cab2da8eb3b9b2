"""Commands that run for good."""

import asyncio
from typing import Annotated

import typer

from churn_core.settings import Settings
from churnwatch.cli.options import FITTING, HTTP, KAFKA, READING, REDIS, with_settings
from churnwatch.terminal import show


@with_settings(
    *KAFKA, "dead_letter_topic", *REDIS, "threshold", "outage_grace", "dormant_after", "device", *READING, *HTTP
)
def worker(settings: Settings) -> None:
    """Run the Faust worker: read events, keep customers' state, and send alerts."""
    from churn_core.process import start_logging
    from stream_app.worker import serve

    start_logging(settings.log_format)
    asyncio.run(serve(settings))


@with_settings(*KAFKA, *REDIS, "data_dir", *FITTING, "refresh_every", *READING, *HTTP)
def trainer(
    settings: Settings, once: Annotated[bool, typer.Option("--once", help="Catch up, refresh, and exit.")] = False
) -> None:
    """Archive the topics, and refresh the model on a schedule."""
    from churn_core.process import start_logging
    from trainer.service import serve

    start_logging(settings.log_format)
    if report := asyncio.run(serve(settings, once=once)):
        show(report.summary)

"""Commands that run until they are stopped."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from typing import Annotated

import typer

from churn_core.errors import UserError
from churn_io.settings import Settings
from churnwatch.cli.one_machine import after_any_restore
from churnwatch.cli.options import FITTING, HTTP, KAFKA, READING, REDIS, Yes, with_settings
from churnwatch.terminal import show

TOPIC_READING = ("timezone", "currency", "rates", "customer_is")


@with_settings(
    *KAFKA,
    "dead_letter_topic",
    *REDIS,
    "threshold",
    "holdout_share",
    "outage_grace",
    "dormant_after",
    "device",
    *TOPIC_READING,
    *HTTP,
)
def worker(settings: Settings) -> None:
    """Run the Faust worker: read events, keep customers' state, and send alerts."""
    from churn_io.process import start_logging
    from churn_io.service import run_until_granted
    from churnwatch.health.heartbeat import reporting
    from stream_app.worker.service import DEFAULT_PORT, serve

    start_logging(settings.log_format)
    with reporting("worker", settings):
        run_until_granted(settings, DEFAULT_PORT, lambda: serve(settings), runs_scripts=True)


@with_settings(*KAFKA, *REDIS, *FITTING, "refresh_every", *TOPIC_READING, *HTTP)
def trainer(
    settings: Settings, once: Annotated[bool, typer.Option("--once", help="Catch up, refresh, and exit.")] = False
) -> None:
    """Archive the topics, and refresh the model on a schedule."""
    from churn_io.process import start_logging
    from churn_io.service import run_until_granted
    from churnwatch.health.heartbeat import reporting
    from trainer.service import DEFAULT_PORT, serve

    start_logging(settings.log_format)
    settings = after_any_restore(settings)
    if not once:
        with reporting("trainer", settings):
            run_until_granted(settings, DEFAULT_PORT, lambda: serve(settings, once=False), runs_scripts=True)
    elif report := asyncio.run(serve(settings, once=True)):
        show(report.summary)


@with_settings("kafka_brokers", "alerts_topic", *REDIS, "daily_budget", "digest_every", "webhook_content_type", *HTTP)
def deliver(
    settings: Settings,
    retry_parked: Annotated[
        bool, typer.Option("--retry-parked", help="Queue the parked alerts again, and exit.")
    ] = False,
    retire: Annotated[bool, typer.Option("--retire", help="Stop expecting a `deliver` to run, and exit.")] = False,
    send_weekly: Annotated[
        bool, typer.Option("--send-weekly", help="Send this week's mails that have not gone yet, and exit.")
    ] = False,
) -> None:
    """Send alerts to Klaviyo, HubSpot, Segment or a webhook, digests to Slack, and the weekly mail."""
    from churn_io.process import start_logging
    from churn_io.service import run_until_granted
    from churnwatch.health.heartbeat import reporting
    from churnwatch.up.processes import run_beside
    from stream_app.delivery import service
    from stream_app.delivery.destinations import destinations_of

    if retire:
        _retire("deliver", settings)
        return
    if send_weekly:
        from churnwatch.console import mail

        print(mail.send_weekly(settings.model_copy(update={"device": "cpu"})))
        return
    if retry_parked:
        show(f"Queued {service.retry_parked(settings):,} parked alerts again.")
        return
    start_logging(settings.log_format)
    # A mistake in the settings must end the process before the installation comes to expect a `deliver`.
    destinations_of(settings)
    send = partial(run_beside, settings, "deliver", "--send-weekly")
    with reporting("deliver", settings):
        run_until_granted(settings, service.DEFAULT_PORT, lambda: service.serve(settings, send))


@with_settings(*REDIS, "kafka_brokers", "interactions_topic", *HTTP)
def console(
    settings: Settings,
    new_token: Annotated[bool, typer.Option("--new-token", help="Make a token, and log a link that holds it.")] = False,
) -> None:
    """Serve the web console and its API."""
    from churn_io.opening import open_store
    from churn_io.process import start_logging
    from churn_io.service import run_until_granted
    from churnwatch.console.app import DEFAULT_PORT, serve

    start_logging(settings.log_format)
    run_until_granted(settings, DEFAULT_PORT, lambda: asyncio.to_thread(open_store, settings))
    serve(settings, new_token=new_token)


@with_settings(*KAFKA, *REDIS, *TOPIC_READING, *HTTP)
def receive(
    settings: Settings,
    retire: Annotated[bool, typer.Option("--retire", help="Stop expecting a `receive` to run, and exit.")] = False,
) -> None:
    """Take events and vendors' webhooks over HTTP, and put them on the topics."""
    from churn_io.process import start_logging
    from stream_app.receive.credentials import secrets_of
    from stream_app.receive.service import serve

    def forget(ids: Collection[str], request: str, stored: Callable[[], None]) -> None:
        from churnwatch.operations.forget import forget_on_request

        forget_on_request(settings.model_copy(update={"device": "cpu"}), ids, request, stored)

    if retire:
        _retire("receive", settings)
        return
    secrets = secrets_of(settings)
    start_logging(settings.log_format)
    asyncio.run(serve(settings, secrets, forget))


@with_settings(*KAFKA, *REDIS, "pull_every", *READING, *HTTP)
def pull(
    settings: Settings,
    once: Annotated[bool, typer.Option("--once", help="Catch up with the shop, and exit.")] = False,
    retire: Annotated[bool, typer.Option("--retire", help="Stop expecting a `pull` to run, and exit.")] = False,
    yes: Yes = False,
    replace: Annotated[bool, typer.Option("--replace", help="This shop replaces the one that is stored.")] = False,
    import_fetched: Annotated[bool, typer.Option("--import-fetched", hidden=True)] = False,
) -> None:
    """Fetch the history of a WooCommerce, Stripe or Shopify shop, or of a database, and then its changes."""
    from churn_io.process import start_logging
    from churn_io.service import run_until_granted
    from churn_io.store import Store
    from churnwatch.health.heartbeat import reporting
    from churnwatch.up.processes import run_beside
    from stream_app.pull import service, shops

    if retire:
        store = Store(settings)
        store.services.retire("pull")
        store.control.retire_pull()
        shops.progress_file(settings.data_dir).unlink(missing_ok=True)
        show("No `pull` is expected until one runs again, and alerts no longer wait for one.")
        return
    if import_fetched:
        from churnwatch.console.setup.state import Remembered
        from churnwatch.operations import pulled_database, pulled_history

        job = pulled_database.pull_round if settings.database_url else pulled_history.import_fetched
        print(job(Remembered.added_to(settings), "replace" if replace else "add" if yes else ""))
        return
    start_logging(settings.log_format)
    # A mistake in the settings must end the process before the installation comes to expect a `pull`.
    try:
        shops.api_of(settings)
    except UserError as error:
        if settings.data_dir.is_dir() and not once:
            shops.save_progress(settings.data_dir, "failed", str(error))
        raise
    flags = ["--replace"] if replace else ["--yes"] if yes else []
    import_history = partial(run_beside, settings, "pull", "--import-fetched", *flags)
    if once:
        show(asyncio.run(service.pull_once(settings, import_history)))
        return
    with reporting("pull", settings):
        run_until_granted(settings, service.DEFAULT_PORT, lambda: service.serve(settings, import_history))


def _retire(service: str, settings: Settings) -> None:
    from churn_io.store import Store

    Store(settings).services.retire(service)
    show(f"No `{service}` is expected until one runs again.")

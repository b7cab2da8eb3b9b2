"""Commands that look in on a running installation."""

import asyncio
import sys
from typing import Annotated

import msgspec
import typer

from churn_core.settings import Settings
from churnwatch.cli.options import KAFKA, REDIS, Json, read_time, time_option, with_settings
from churnwatch.terminal import show


@with_settings("kafka_brokers", "alerts_topic")
def alerts(
    settings: Settings,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with the oldest alert kept.")] = False,
    json: Json = False,
) -> None:
    """Follow the alert topic, until Ctrl-C."""
    from churn_core.process import run_until_stopped
    from churnwatch.following import alert_line, follow_alerts

    async def print_alerts() -> None:
        async for alert in follow_alerts(settings, from_start=from_start):
            if json:
                print(msgspec.json.encode(alert).decode(), flush=True)
            else:
                show(alert_line(alert))

    asyncio.run(run_until_stopped([print_alerts()]))


@with_settings(*REDIS, "device")
def customers(
    settings: Settings,
    at_risk: Annotated[bool, typer.Option("--at-risk", help="Only those who are marked at risk now.")] = False,
    at: Annotated[str | None, time_option("Score from the events before this. Default: the stream clock.")] = None,
) -> None:
    """Print the score table from Redis, as CSV."""
    from churn_core.store import Store

    moment, store = read_time(at, "--at"), Store(settings)
    from churnwatch.score_table import riskiest_first, stored_scores, write_scores

    write_scores(riskiest_first(stored_scores(store, settings, moment, at_risk=at_risk)), sys.stdout)


@with_settings(*KAFKA, *REDIS)
def status(settings: Settings, json: Json = False) -> None:
    """Show lag, the clock, the live model and what is waiting."""
    from churnwatch.status import describe, read_status

    report = asyncio.run(read_status(settings))
    show(msgspec.json.encode(report).decode() if json else describe(report))


@with_settings(*REDIS, "device")
def customer(settings: Settings, customer_id: Annotated[str, typer.Argument(metavar="ID")], json: Json = False) -> None:
    """Show one customer's risk, the reasons for it, their survival curve and their events."""
    from churn_core.monitor.live import LiveModel
    from churn_core.monitor.lookup import look_up
    from churn_core.store import Store
    from churnwatch.portraits import describe

    store = Store(settings)
    portrait = look_up(store, LiveModel(store, settings).situation(), customer_id.strip())
    if json:
        print(msgspec.json.encode(portrait).decode())
    else:
        show(describe(portrait))

"""Commands that work on files."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from churn_core.errors import UserError
from churn_core.times import format_iso
from churn_io.clock import wall_clock
from churn_io.settings import Settings
from churnwatch.cli.options import (
    FITTING,
    READING,
    Files,
    Seed,
    read_duration,
    read_time,
    time_option,
    with_settings,
)
from churnwatch.terminal import progress_bars, remark, show

if TYPE_CHECKING:
    from churn_core.definitions.base import Definition
    from churn_core.events.log import EventLog
    from churn_io.sources.files.reading import Visitor


def read_events(files: list[Path], settings: Settings, visit: "Visitor | None" = None) -> "EventLog":
    from churn_io.sources.files.reading import read_files

    with progress_bars() as progress:
        return read_files(files, settings, progress, visit, remark)


def definition_for(log: "EventLog", settings: Settings) -> "type[Definition]":
    from churn_core.definitions.choice import choose_definition

    choice = choose_definition(log, given=settings.churn, horizon_given=settings.horizon is not None)
    remark(str(choice))
    return choice.kind


def file_end(log: "EventLog", kind: "type[Definition]") -> int:
    from churn_core.events.span import end_of

    end = end_of(log, orders_lead=kind.waits_for_order)
    if beyond := int((log.rows["time"] >= end).sum()):
        remark(f"The events end at {format_iso(end - 1)}. Left out {beyond:,} dated well after the rest.")
    return end


@with_settings(*FITTING, *READING)
def train(
    settings: Settings,
    files: Files,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the model bundle.")],
    until: Annotated[str | None, time_option("Events are complete before this. Default: the file's end.")] = None,
    seed: Seed = 0,
) -> None:
    """Fit a model bundle to a history of events."""
    given = read_time(until, "--until")
    log = read_events(files, settings)
    from churn_core.model.bundle import Bundle
    from churn_io.bundles import write_bundle
    from trainer.fitting.training import train_model

    kind = definition_for(log.before(given) if given else log, settings)
    with progress_bars() as progress:
        trained = train_model(
            log, given or file_end(log, kind), kind, settings, seed=seed, progress=progress, say=remark
        )
    write_bundle(bundle := Bundle.of(trained.model, wall_clock()), out)
    show(f"Wrote model {bundle.card.version} to {out}. Its `auto` threshold is {bundle.card.threshold:.3f}.")


@with_settings("device", *READING)
def score(
    settings: Settings,
    files: Files,
    model: Annotated[Path, typer.Option(metavar="DIR", help="A bundle from `train`.")],
    at: Annotated[str | None, time_option("Score from the events before this. Default: the file's end.")] = None,
) -> None:
    """Print every customer's risk, highest first, as CSV."""
    from churn_io.bundles import read_bundle

    given, bundle = read_time(at, "--at"), read_bundle(model)
    log = read_events(files, settings)
    from churnwatch.score_table import file_scores, write_scores

    moment = given or file_end(log, type(bundle.card.definition))
    write_scores(file_scores(log, bundle.load(settings.device), moment), sys.stdout)


@with_settings("threshold", "holdout_share", "group", "device", *READING)
def replay(
    settings: Settings,
    files: Files,
    model: Annotated[Path, typer.Option(metavar="DIR", help="A bundle from `train`.")],
    start: Annotated[str, time_option("Whoever is at risk by then is marked silently.", "--from")],
    until: Annotated[str | None, time_option("Default: the file's end.")] = None,
    every: Annotated[str, typer.Option(metavar="DURATION", help="How much of the file arrives at once.")] = "1d",
    policy: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="As for `policy set`. May be repeated.")
    ] = None,
) -> None:
    """Print the alerts that a worker would have sent, one CloudEvent a line. It needs no servers."""
    from churn_io.bundles import read_bundle
    from churn_io.store.control import StoredPolicy
    from churnwatch.policy import read_changes

    first, last, bundle = read_time(start, "--from") or 0, read_time(until, "--until"), read_bundle(model)
    given = [f"{name}={value}" for name in ("threshold", "holdout_share") if (value := getattr(settings, name))]
    choices, step = StoredPolicy(**read_changes(given + (policy or []))).choices, read_duration(every, "--every")
    log = read_events(files, settings)
    from churn_core.alerts.alert import encode_alert
    from churn_core.monitor import replay
    from churn_core.monitor.context import Context

    last = last or file_end(log, type(bundle.card.definition))
    if last <= first:
        raise UserError(f"--from must be before the replay's end, which is {format_iso(last)}.")
    context = Context(settings.group, bundle.load(settings.device), choices)
    for alert in replay.replay(log, context, first, last, step):
        if not alert.data.held_out:
            print(encode_alert(alert).decode())


@with_settings("horizon", "churn", "threshold", *READING, "kafka_brokers", "redis_url")
def demo(
    settings: Settings,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE...]", help="Your own events. Default: a grocer's year."),
    ] = None,
    stay: Annotated[bool, typer.Option("--stay", help="Keep everything running at the end, until Ctrl-C.")] = False,
    use_configured: Annotated[
        bool,
        typer.Option("--use-configured", help="Use the configured Kafka and Redis, under names of the demo's own."),
    ] = False,
    feed: Annotated[
        bool, typer.Option("--feed", help="Start nothing: feed the data to the configured, empty installation.")
    ] = False,
) -> None:
    """Train on the earlier events, stream the later ones through a real worker, and judge its alerts."""
    from churnwatch.demo.run import run_demo

    run_demo(settings, files or [], stay=stay, use_configured=use_configured, feed=feed)

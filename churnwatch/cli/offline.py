"""Commands that work on files."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from churn_core.times import format_iso
from churn_io.clock import wall_clock
from churn_io.settings import Settings
from churnwatch.cli.options import (
    FITTING,
    READING,
    Files,
    Seed,
    read_time,
    time_option,
    with_settings,
)
from churnwatch.terminal import progress_bars, remark, show

if TYPE_CHECKING:
    from churn_core.events.log import EventLog
    from churn_core.model.card import Churn
    from churn_io.sources.files.reading import Visitor


def read_events(files: list[Path], settings: Settings, visit: "Visitor | None" = None) -> "EventLog":
    from churn_io.sources.files.reading import read_files

    with progress_bars() as progress:
        return read_files(files, settings, progress, visit, remark)


def file_end(log: "EventLog", churn: "Churn") -> int:
    from churn_core.events.span import end_of

    end = end_of(log, orders_lead=churn == "inactivity")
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
    from trainer.fitting.training import train_model

    with progress_bars() as progress:
        end = given or file_end(log, settings.churn or "inactivity")
        bundle = Bundle.of(train_model(log, end, settings, seed=seed, progress=progress, say=remark), wall_clock())
    bundle.write(out)
    show(f"Wrote model {bundle.card.version} to {out}. Its `auto` threshold is {bundle.card.threshold:.3f}.")


@with_settings("device", *READING)
def score(
    settings: Settings,
    files: Files,
    model: Annotated[Path, typer.Option(metavar="DIR", help="A bundle from `train`.")],
    at: Annotated[str | None, time_option("Score from the events before this. Default: the file's end.")] = None,
) -> None:
    """Print every customer's risk, highest first, as CSV."""
    from churn_core.model.bundle import Bundle

    given, bundle = read_time(at, "--at"), Bundle.read(model)
    log = read_events(files, settings)
    from churn_core.model.snapshot import Snapshot
    from churnwatch.score_table import riskiest_first, scores_of, write_scores

    moment = given or file_end(log, bundle.card.churn)
    snapshot = Snapshot.at(bundle.load(settings.device), log, moment)
    write_scores(riskiest_first(scores_of(log.customers, snapshot, moment)), sys.stdout)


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

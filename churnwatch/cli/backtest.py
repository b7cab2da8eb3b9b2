"""The `backtest` command."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from churn_io.settings import Settings
from churnwatch.arguments import read_time
from churnwatch.cli.offline import history_in
from churnwatch.cli.options import FITTING, READING, Files, Json, Seed, time_option, with_settings
from churnwatch.terminal import remark, show, show_table


@with_settings(*FITTING, *READING)
def backtest(
    settings: Settings,
    files: Files,
    cutoff: Annotated[str | None, time_option("Test from here. Default: as late as can be judged.")] = None,
    methods: Annotated[str | None, typer.Option(metavar="A,B", help="Compare only these.")] = None,
    folds: Annotated[int, typer.Option(min=1, max=20, help="Roll the cutoff back, to this many in all.")] = 1,
    sweep: Annotated[bool, typer.Option("--sweep", help="Try other cells, sizes, depths and horizons.")] = False,
    capacity: Annotated[float | None, typer.Option(min=0.1, help="Alerts a week that the team can handle.")] = None,
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Read one row a customer; this says who left.")
    ] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page to forward.")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Compare every method on your own history, and replay the alerts."""
    from churnwatch.report import tables

    first, names = read_time(cutoff, "--cutoff"), methods.split(",") if methods else None
    with history_in(files, settings) as history:
        result = history.backtest(
            cutoff=first,
            methods=names,
            folds=folds,
            sweep=sweep,
            capacity=capacity,
            label=label,
            report=report,
            seed=seed,
        )

    if json:
        print(msgspec.json.encode(tables.as_json(result)).decode())
    else:
        for each in tables.method_tables(result) + (tables.alert_tables(result.alerts) if result.alerts else []):
            show(f"\n{each.title}\n")
            show_table(each.columns, each.rows)
            if each.note:
                show(f"\n{each.note}")
        show("\n".join(["", *tables.remarks(result), "", str(result.verdict)]))
        if result.alerts:
            show(f"\nTo get these alerts:\n\n  {result.alerts.advised.command}")
    if report:
        remark(f"Wrote {report}.")

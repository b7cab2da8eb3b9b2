"""The model registry's commands."""

from pathlib import Path
from typing import Annotated

import typer

from churn_core.settings import Settings
from churnwatch.cli.options import REDIS, with_settings
from churnwatch.terminal import show

app = typer.Typer(help="Publish, list and roll back models.", no_args_is_help=True)


@app.command()
@with_settings(*REDIS, "data_dir")
def publish(settings: Settings, folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Make a bundle the live model. Workers swap to it with no restart."""
    from churnwatch.publishing import publish_by_hand

    show(f"Model {publish_by_hand(folder, settings)} is live.")

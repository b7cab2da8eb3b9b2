"""Commands that change an installation's data."""

import asyncio

from churn_core.settings import Settings
from churn_core.times import NEVER
from churnwatch.cli.offline import read_events
from churnwatch.cli.options import FITTING, KAFKA, READING, REDIS, Files, with_settings
from churnwatch.terminal import progress_bars, remark, show


@with_settings(*KAFKA, *READING)
def send(settings: Settings, files: Files) -> None:
    """Produce a file's events to the topics, in time order."""
    from churnwatch.sending import Parcel, send_all

    parcel = Parcel()
    read_events(files, settings, parcel.add)
    with progress_bars() as progress:
        asyncio.run(send_all(parcel.in_order(), settings, progress))
    show(f"Sent {len(parcel):,} events.")


@with_settings(*REDIS, "data_dir", "threshold", *FITTING, *READING)
def import_(settings: Settings, files: Files) -> None:
    """Load history into the archive and Redis, with no alerts. Trains a first model if there is none."""
    from churn_core.store import Store

    Store(settings)
    log = read_events(files, settings)
    from trainer.importing import import_history

    with progress_bars() as progress:
        import_history(log, settings, progress, remark)
    show(f"Imported {len(log):,} events. {_census(settings)}")


@with_settings(*KAFKA, *REDIS, "data_dir", "threshold", "device", *READING)
def rebuild(settings: Settings) -> None:
    """Restore Redis from the archive, and from the topics where the archive ends."""
    from trainer.rebuilding import rebuild

    with progress_bars() as progress:
        rebuild(settings, progress)
    show(f"Rebuilt. {_census(settings)}")


def _census(settings: Settings) -> str:
    from churn_core.store import Store

    census = Store(settings).customers.census(NEVER)
    return f"Redis holds {census.customers:,} customers, {census.at_risk:,} of them at risk."

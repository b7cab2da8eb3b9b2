"""Commands that change an installation's data."""

import asyncio
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from churn_core.times import NEVER
from churn_io.settings import Settings
from churnwatch.cli.options import FITTING, KAFKA, READING, REDIS, Files, Json, with_settings
from churnwatch.cli.services import TOPIC_READING
from churnwatch.terminal import progress_bars, remark, show, show_table


@with_settings(*KAFKA, *READING)
def send(settings: Settings, files: Files) -> None:
    """Produce a file's events to the topics, in time order."""
    from churn_io.sources.files.reading import read_unmerged
    from churnwatch.sending import SendQueue, send_all

    queue = SendQueue()
    with progress_bars() as progress:
        read_unmerged(files, settings, progress, queue.add, remark)
        asyncio.run(send_all(queue.in_order(), settings, progress))
    show(f"Sent {len(queue):,} events.")


@with_settings(*REDIS, "data_dir", "threshold", *FITTING, *READING)
def import_(settings: Settings, files: Files) -> None:
    """Load history into the archive and Redis, with no alerts. Trains a model if the shop has none of its own."""
    from churn_io.customers.opening import open_store

    open_store(settings)
    from churn_io.sources.files.reading import read_unmerged
    from trainer.importing import import_history

    with progress_bars() as progress:
        log, currency = read_unmerged(files, settings, progress, say=remark)
        import_history(log, settings, progress, remark, currency)
    show(f"Imported {len(log):,} events. {_census(settings)}")


@with_settings(*REDIS, "data_dir", "column")
def details(
    settings: Settings, file: Annotated[Path, typer.Argument(metavar="FILE", help="A row for each customer.")]
) -> None:
    """Load name, email and owner by customer_id. Any other column is a segment field, and a blank unsets one."""
    from churn_io.clock import wall_clock
    from churn_io.sources.files.customers import read_details
    from trainer.importing import import_details

    messages = read_details(file, settings, wall_clock())
    loaded, unknown = import_details(messages, settings)
    fields = dict.fromkeys(field for message in messages for field in message.details or ())
    show(f"Loaded {', '.join(fields) or 'nothing'} for {loaded:,} customers.")
    if unknown:
        show(f"{len(unknown):,} of them have no events yet, such as {unknown[0]!r}. Their details are kept.")


@with_settings(*KAFKA, *REDIS, "device")
def announce(
    settings: Settings,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Raise at most this many.")] = None,
    json: Json = False,
) -> None:
    """Raise alerts for those who were marked at risk silently, the most worthwhile first."""
    from churnwatch.announce import announce_marked, describe

    announced = announce_marked(settings, limit)
    show(msgspec.json.encode(announced._asdict()).decode() if json else describe(announced))


@with_settings(*KAFKA, *REDIS, "data_dir", "device", *TOPIC_READING)
def rebuild(settings: Settings) -> None:
    """Restore Redis from the archive, and from the topics where the archive ends."""
    from trainer.history.rebuilding import rebuild

    with progress_bars() as progress:
        gaps = rebuild(settings, progress)
    if gaps:
        remark(f"warning: {gaps}")
    show(f"Rebuilt{', but from an incomplete archive' if gaps else ''}. {_census(settings)}")


def _census(settings: Settings) -> str:
    from churn_io.customers.opening import open_store

    census = open_store(settings).customers.census(NEVER)
    return f"Redis holds {census.customers:,} customers, {census.at_risk:,} of them at risk."


@with_settings(*REDIS)
def pause(settings: Settings) -> None:
    """Hold alerts back. Events are still applied, and clears still sent."""
    from churn_io.customers.opening import open_store

    open_store(settings).control.set(paused=True)
    show("Alerts are held until `churnwatch resume`.")


@with_settings(*REDIS)
def resume(
    settings: Settings,
    relearn: Annotated[bool, typer.Option("--relearn", help="Take today's order rate as the new normal.")] = False,
) -> None:
    """Lift every hold. Each customer is checked again before any alert."""
    from churn_io.customers.opening import open_store

    store = open_store(settings)
    control = store.control.read()
    if relearn:
        store.rates.forget_before(control.time.clock)
    store.control.resume()
    show(f"Lifted the hold ({control.hold})." if control.hold else "Alerts were not held.")


@with_settings(*REDIS, "kafka_brokers", "alerts_topic", "data_dir")
def forget(settings: Settings, customer_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Erase a customer, under all their ids, from Redis, the archive and delivery. No replay brings them back."""
    from churnwatch.forgetting import forget_everywhere

    forget_everywhere(settings, customer_id.strip(), show)


@with_settings(*KAFKA, "dead_letter_topic", *TOPIC_READING, "mapping")
def dead_letters(
    settings: Settings,
    reason: Annotated[str | None, typer.Option(help="Only those with this reason.")] = None,
    resend: Annotated[bool, typer.Option("--resend", help="Send again those that can be read now.")] = False,
    export: Annotated[Path | None, typer.Option(metavar="FILE", help="Write them out, to mend and `send`.")] = None,
    json: Json = False,
) -> None:
    """List the dead letters by reason, and send them again after a fix."""
    from churnwatch.dead_letters import review

    with export.open("xb") if export else nullcontext() as file:
        tallies = asyncio.run(review(settings, reason, resend=resend, export=file))
    if json:
        print(msgspec.json.encode(tallies).decode())
    elif tallies:
        rows = [(why, f"{t.count:,}", f"{t.readable_now:,}", t.latest) for why, t in sorted(tallies.items())]
        show_table(["Reason", "Letters", "Sent again" if resend else "Readable now", "An example"], rows)
    else:
        show("There are no dead letters.")

"""Results go to standard output; progress and remarks go to standard error."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import msgspec
from rich import box
from rich.console import Console
from rich.progress import BarColumn, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as Bars
from rich.table import Table

from churn_core.progress import Progress

# Markup is off throughout: ids and file names are text, whatever brackets they hold.
_errors = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Users' text with control characters spelt out, so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def remark(text: str) -> None:
    _errors.print(printable(text))


def show(text: str = "") -> None:
    print(printable(text), flush=True)


def show_record(fields: Mapping[str, object], *, json: bool) -> None:
    def spelt(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if isinstance(value, list) and value:
            return f"\n{'':<{width}}".join(map(spelt, value))
        return f"{value:,}" if isinstance(value, int | float) else str(value or "-")

    width = max(map(len, fields)) + 2
    lines = (f"{name.replace('_', ' '):<{width}}{spelt(value)}" for name, value in fields.items())
    show(msgspec.json.encode(fields).decode() if json else "\n".join(lines))


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = max(console.width, 100) if console.is_terminal else 200
    console.print(table)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Bars on a terminal; in a log, one line as each task starts."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    tasks: dict[str, TaskID] = {}
    with Bars(*columns, console=_errors, disable=not _errors.is_terminal, redirect_stdout=False) as bars:

        def report(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(printable(task))
                if bars.disable:
                    remark(f"{task}...")
            bars.update(tasks[task], completed=done, total=total)

        yield report

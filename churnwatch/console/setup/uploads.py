"""Exports that come from the browser. They hold customers' data which `forget` would not reach, so none stays long."""

import re
import secrets
import shutil
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from churn_core.errors import Answer, UserError
from churnwatch.console.setup.jobs import Jobs
from churnwatch.console.setup.state import Job, Upload

MOST_MEGABYTES = 200
MOST_FILES = 20
KEEP_SECONDS = 24 * 3600
LOOK_SECONDS = 600
TOO_LARGE = (
    f"An upload may have {MOST_FILES} files and {MOST_MEGABYTES} MB in all. "
    "Upload a shorter period at a time, or give the files to `churnwatch import`."
)
COLUMNS = {
    "customer_id": "Who the customer is",
    "timestamp": "The date",
    "amount": "The amount paid",
    "order_id": "The order's number",
    "status": "Whether it was paid",
    "email": "The e-mail address",
}
_ENDING = re.compile(r"\.((csv|tsv|txt|json|jsonl|ndjson)(\.gz)?|xlsx|xlsm|xls|ods|parquet|pq)\Z", re.ASCII)


def folder_of(data_dir: Path) -> Path:
    return Upload.path(data_dir).parent


async def receive(data_dir: Path, name: str, chunks: AsyncIterator[bytes]) -> None:
    """Add a file to the upload. Of its name, only an ending from our own list goes into its path."""
    if not (ending := _ENDING.search(name.lower())):
        raise UserError(f"{name} is not a CSV, Excel, JSON or Parquet file. If it is a zip file, unpack it first.")
    if len(Upload.read(data_dir).names) >= MOST_FILES:
        raise UserError(TOO_LARGE)
    path = folder_of(data_dir) / f"{secrets.token_hex(8)}{ending[0]}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        room = MOST_MEGABYTES * 2**20 - sum(file.stat().st_size for file in path.parent.iterdir())
        with path.open("wb") as file:
            async for chunk in chunks:
                if (room := room - len(chunk)) < 0:
                    raise UserError(TOO_LARGE)
                file.write(chunk)
    except OSError as error:
        raise UserError(f"{name} could not be stored: {error.strerror}.") from None
    Upload(Upload.read(data_dir).names | {path.name: name}).save(data_dir)


def remove_files(data_dir: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder_of(data_dir))


def discard(data_dir: Path) -> None:
    remove_files(data_dir)
    # The reason for a failure may quote a row.
    if Job.read(data_dir).kind in ("read", "import"):
        Job().save(data_dir)


def discard_if_abandoned(data_dir: Path, jobs: Jobs) -> None:
    with suppress(OSError, UserError):
        if time.time() - folder_of(data_dir).stat().st_mtime > KEEP_SECONDS:
            with jobs.idle():
                discard(data_dir)


def keep_discarding(data_dir: Path, jobs: Jobs) -> NoReturn:
    while True:
        discard_if_abandoned(data_dir, jobs)
        time.sleep(LOOK_SECONDS)


def answers_in(form: Mapping[str, str], upload: Upload) -> list[tuple[str, Answer]]:
    """The answers that a form gives to the open questions, or the column that it names."""
    if "column" in form:
        if form.get("field") not in COLUMNS or form.get("file") not in upload.names:
            raise UserError("Choose a file, and what the column holds.")
        return [(form["file"], Answer(COLUMNS[form["field"]], "column", f"{form['field']}={form['column']}"))]
    answers = []
    changed = set()
    for number, question in enumerate(upload.questions):
        chosen = next((each for each in question.answers if each.flag() == form.get(f"answer{number}")), None)
        if not chosen:
            raise UserError("Answer each of the questions.")
        if question.file not in changed:
            answers.append((question.file, chosen))
        if chosen.setting == "column" and chosen != question.answers[0]:
            # The file's later questions were about the likeliest column, so they are worked out afresh.
            changed.add(question.file)
    return answers

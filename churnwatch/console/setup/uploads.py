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
from churnwatch.console.setup.state import Job, Remembered, Upload

MOST_MEGABYTES = 200
MOST_FILES = 20
KEEP_SECONDS = 24 * 3600
LOOK_SECONDS = 600
TOO_LARGE = (
    f"An upload may have {MOST_FILES} files and {MOST_MEGABYTES} MB in all. "
    "Upload a shorter period at a time, or give the files to `churnwatch import`."
)
ROLES = {
    "unused": "Not used",
    "segment": "Keep as a segment",
    "customer_id": "Who the customer is",
    "email": "The e-mail address",
    "name": "The customer's name",
    "phone": "The phone number",
    "owner": "Who looks after them",
    "marketing_consent": "Whether they agreed to marketing",
    "timestamp": "The date",
    "amount": "The amount",
    "unit_price": "The price of one item",
    "quantity": "The quantity",
    "currency": "The currency",
    "order_id": "The order's number",
    "status": "Whether it was paid",
    "type": "What the row is",
    "cancelled_at": "When it was cancelled",
}
ROLES_OF_DETAILS = dict(list(ROLES.items())[:8])
KINDS = {
    "sales": "An order or a payment",
    "refunds": "A refund",
    "subscriptions": "A subscription",
    "activity": "Activity, such as a visit",
    "details": "A customer's details",
}
_ENDING = re.compile(r"\.((csv|tsv|txt|json|jsonl|ndjson)(\.gz)?|xlsx|xlsm|xls|ods|parquet|pq|zip)\Z", re.ASCII)


def folder_of(data_dir: Path) -> Path:
    return Upload.path(data_dir).parent


async def receive(data_dir: Path, name: str, chunks: AsyncIterator[bytes]) -> None:
    """Add a file to the upload. Of its name, only an ending from our own list goes into its path."""
    if not (ending := _ENDING.search(name.lower())):
        raise UserError(f"{name} is not a CSV, Excel, JSON, Parquet or zip file.")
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


def as_answered(data_dir: Path, form: Mapping[str, str]) -> Upload:
    """The upload with what a form says about it, ready to be read again."""
    upload = Upload.read(data_dir)
    of_details = form["kind"] == "details" if "kind" in form else upload.of_details
    if form["do"] == "forget":
        keys = {table.header_key for table in upload.tables.values()}
        Remembered({key: each for key, each in Remembered.read(data_dir).answers.items() if key not in keys}).save(
            data_dir
        )
    if form["do"] == "forget" or of_details != upload.of_details:
        return Upload(upload.names, of_details, query=upload.query)
    more = answers_in(form, upload) if form["do"] == "answer" else []
    return Upload(upload.names, of_details, answers=upload.answers + more, query=upload.query)


def remember(data_dir: Path, upload: Upload) -> None:
    """Keep the answers about an upload that was imported, for every later file with one of its headers."""
    remembered = Remembered.read(data_dir)
    for file, table in upload.tables.items():
        own = [Answer("", answer.setting, answer.value) for name, answer in upload.answers if name == file]
        remembered.answers[table.header_key] = remembered.answers.get(table.header_key, []) + own
    remembered.save(data_dir)


def answers_in(form: Mapping[str, str], upload: Upload) -> list[tuple[str, Answer]]:
    """The answers that a form gives to the open questions, or the changes that it makes to a table of columns."""
    if table := upload.tables.get(file := form.get("file", "")):
        kind = form.get("kind", table.kind)
        changes = [Answer("", "kind", kind)] if kind != table.kind and kind in KINDS else []
        for number, column in enumerate(table.columns):
            if (role := form.get(f"role{number}")) != column.role and role in ROLES | ROLES_OF_DETAILS:
                # The column first loses the role that it had.
                changes += [Answer("", "column", f"{each}={column.name}") for each in ("unused", role)]
        return [(file, change) for change in changes]
    answers = []
    changed = set()
    for number, question in enumerate(upload.questions):
        if question.file in changed:
            continue
        chosen = next((each for each in question.answers if each.flag() == form.get(f"answer{number}")), None)
        if not chosen:
            raise UserError("Answer each of the questions.")
        answers.append((question.file, chosen))
        if chosen.setting in ("column", "kind") and chosen != question.answers[0]:
            # The file's later questions took the first answer for granted, so they are worked out afresh.
            changed.add(question.file)
    return answers


def for_a_page(text: str) -> str:
    """A reader's message, with what the page offers in place of its advice about flags and settings.

    >>> for_a_page("The date 01/02 is unclear. Give --dates day-first.")
    'The date 01/02 is unclear.'
    """
    cause, *sentences = re.split(r"(?<=[.?]) (?=[A-Z])", text)
    kept = [sentence for sentence in sentences if not re.search("--[a-z]|CURRENCY", sentence)]
    if re.search("--(currency|timezone|amount-currency)|CURRENCY", text):
        kept.append('See "Currency and time zone" below.')
    elif "--column" in text:
        kept.append("Choose in the table of columns below.")
    return " ".join([cause, *kept])

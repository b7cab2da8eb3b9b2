"""Files that appear whole or not at all, and model bundles as folders of such files."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from churn_core.errors import UserError
from churn_core.model.bundle import CARD_FILE, WEIGHTS_FILE, Bundle, decode_card

PARTIAL = ".partial"


def write_whole(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write a file that takes its name only once all of it is safely on disk."""
    draft = path.with_name(f".{secrets.token_hex(8)}{PARTIAL}")
    try:
        with open(draft, "wb", opener=partial(os.open, mode=mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """A lock against other threads and processes. The operating system releases it if its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def read_bundle(folder: Path) -> Bundle:
    try:
        return Bundle(decode_card((folder / CARD_FILE).read_bytes()), (folder / WEIGHTS_FILE).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(
            f"{folder} is not a model: it needs {CARD_FILE} and {WEIGHTS_FILE}. "
            "Make one with `churnwatch train FILE --out DIR`."
        ) from None


def write_bundle(bundle: Bundle, folder: Path) -> None:
    """Write a bundle's two files. The card goes last, and its version holds a checksum of the weights."""
    folder.mkdir(parents=True, exist_ok=True)
    write_whole(folder / WEIGHTS_FILE, bundle.weights)
    write_whole(folder / CARD_FILE, msgspec.json.format(msgspec.json.encode(bundle.card)) + b"\n")

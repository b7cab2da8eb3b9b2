"""Files that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".partial"


@contextmanager
def appearing_whole(path: Path) -> Iterator[BinaryIO]:
    """A file to write. It takes its name, durably, only if the block ends well."""
    draft = path.with_name(f".{secrets.token_hex(8)}{PARTIAL}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def write_whole(path: Path, content: bytes) -> None:
    with appearing_whole(path) as file:
        file.write(content)

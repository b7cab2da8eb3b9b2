"""The cells of a workbook, read by a child process whose memory is limited.

The reader holds every cell up to the last one used, and a copy of a shared text for each use. So a few kilobytes can
ask for gigabytes, and a failed allocation aborts the process.
"""

import pickle
import resource
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from churn_core.errors import UserError
from churn_io.sources.files.limits import MAX_WORKBOOK_BYTES, refuse_overpacked, workbook_memory_bytes

Cells = dict[str, list[list[Any]]]
"""Each sheet's rows, by its title."""

_DAMAGED = 3


def read_workbook(path: Path) -> Cells:
    with suppress(zipfile.BadZipFile, NotImplementedError), zipfile.ZipFile(path) as archive:
        unpacked_bytes = sum(entry.file_size for entry in archive.infolist())
        if unpacked_bytes > MAX_WORKBOOK_BYTES:
            raise UserError(f"it unpacks to over {MAX_WORKBOOK_BYTES // 2**30} GB. Save it as CSV")
        refuse_overpacked(path, unpacked_bytes)
    # -P keeps the current folder, which holds the user's files, off the child's import path.
    child = subprocess.run([sys.executable, "-P", "-m", __name__, path], capture_output=True, check=False)
    if child.returncode == _DAMAGED:
        raise OSError(child.stderr.decode(errors="replace").strip())
    if child.returncode:
        raise UserError(
            f"it is damaged, or needs over {workbook_memory_bytes(path) / 2**30:.1f} GB of memory. "
            "Delete any stray cells far from the table, or save it as CSV"
        )
    cells: Cells = pickle.loads(child.stdout)
    return cells


def _write_cells(path: Path) -> int:
    from python_calamine import CalamineError, CalamineWorkbook

    # A lower limit may be in force already, and macOS may refuse any.
    for limit, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_AS, workbook_memory_bytes(path))):
        with suppress(ValueError):
            resource.setrlimit(limit, (most, most))
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        cells = {title: book.get_sheet_by_name(title).to_python(skip_empty_area=False) for title in book.sheet_names}
    except CalamineError as error:
        print(error, file=sys.stderr)
        return _DAMAGED
    pickle.dump(cells, sys.stdout.buffer)
    return 0


if __name__ == "__main__":
    sys.exit(_write_cells(Path(sys.argv[1])))

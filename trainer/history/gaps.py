"""What the archive is known to lack. It is a text file, a line for each gap, for people to read and to remove."""

import logging
from collections.abc import Sequence
from pathlib import Path

from churn_io.disk import write_whole

log = logging.getLogger(__name__)


class Gaps:
    def __init__(self, folder: Path) -> None:
        self._folder, self._file = folder, folder / "gaps.txt"

    def lines(self) -> list[str]:
        """A gap that begins with a file's name is closed once that file is back."""
        lines = self._file.read_text(errors="replace").splitlines() if self._file.exists() else []
        present = tuple(path.name for path in self._folder.glob("*/*.parquet")) if lines else ()
        return [line for line in lines if line and not line.startswith(present)]

    def add(self, lines: Sequence[str]) -> None:
        if lines:
            log.error("The archive is incomplete. %s", " ".join(lines))
            self.save(lines)

    def save(self, new: Sequence[str] = ()) -> None:
        if lines := dict.fromkeys([*self.lines(), *new]):
            write_whole(self._file, "".join(f"{line}\n" for line in lines).encode())
        else:
            self._file.unlink(missing_ok=True)

    def summary(self) -> str | None:
        if not (lines := self.lines()):
            return None
        advice = f"Restore any file from a backup, or `churnwatch import` those events again. Then remove {self._file}."
        return "\n".join(["The archive is incomplete.", *lines, advice])

"""How long jobs report progress, without knowing who is watching."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with a task's name, how much of it is done, and how much there is."""


def unwatched(task: str, done: int, total: int) -> None:
    """Progress that nobody looks at."""

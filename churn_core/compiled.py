"""Compilation for the loops that run once per event."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile on first use, and keep the machine code on disk for later processes."""
    return cast(F, numba.njit(cache=True, nogil=True)(function))

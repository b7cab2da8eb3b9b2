"""Compilation for the loops that run once per event."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile on first use, and keep the machine code on disk for later processes."""
    return cast(F, numba.njit(cache=True, error_model="numpy")(function))


def vectorised(function: F) -> F:
    """The same, but free to reorder floating-point sums, so that loops can use the CPU's vector units.

    It counts no references, which would cost more than a small layer does. So it cannot make arrays.
    """
    options: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "_nrt": False}
    return cast(F, numba.njit(cache=True, error_model="numpy", **options)(function))

"""Compilation by numba, for the loops that run once per event."""

import hashlib
import inspect
from collections.abc import Callable
from functools import cached_property, update_wrapper
from types import FunctionType, ModuleType
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Compile a function on its first call, and keep the machine code on disk for later processes."""
    return cast(F, _Kernel(function, {}))


def vectorised(function: F) -> F:
    """Like `compiled`, but free to reorder floating-point sums, so that loops can use the CPU's vector units.

    Such a function counts no references, which would cost more than a small layer does. So it cannot make arrays.
    """
    return cast(F, _Kernel(function, {"fastmath": {"reassoc", "contract", "nsz", "arcp"}, "_nrt": False}))


class _Kernel:
    """Stands in for numba's dispatcher, so that a command which runs no kernel does not wait for numba's import."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        update_wrapper(self, function)
        self._function = cast(FunctionType, function)
        self._options = options

    def __call__(self, *arguments: Any) -> Any:
        return self._dispatcher(*arguments)

    @property
    def _numba_type_(self) -> Any:
        """numba asks for this when one kernel calls another."""
        return self._dispatcher._numba_type_

    @cached_property
    def _dispatcher(self) -> Any:
        import numba

        # numba notices a change only in a function's own file, but it names its cache files after the function.
        self._function.__qualname__ += f"_{self._fingerprint}"
        return numba.njit(cache=True, error_model="numpy", **self._options)(self._function)

    @cached_property
    def _fingerprint(self) -> str:
        """A hash of all that goes into the machine code: this file, the constants used, and the kernels called."""
        names = self._function.__code__.co_names
        used = [self._function.__globals__.get(name) for name in names]
        ours = [each for each in used if isinstance(each, ModuleType) and each.__name__.startswith("churn_")]
        used += [getattr(module, name, None) for module in ours for name in names]
        parts = [inspect.getsource(inspect.getmodule(self._function) or self._function), str(sorted(self._options))]
        for value in used:
            if isinstance(value, _Kernel):
                parts.append(value._fingerprint)
            elif not (callable(value) or isinstance(value, ModuleType)):
                parts.append(repr(value))
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]

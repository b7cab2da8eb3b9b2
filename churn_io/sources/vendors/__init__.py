"""Other products' messages and exports. Each module here is one vendor, and defines `VENDOR`."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any


@dataclass(frozen=True)
class Vendor:
    sent: Callable[[dict[str, Any]], bool] = lambda document: False
    """Whether a JSON message with no `customer_id` is theirs."""
    read: Callable[[dict[str, Any], Mapping[str, str]], dict[str, Any] | None] = lambda document, types: None
    """The fields of our event, given the user's names for types. None if it is nothing that a known customer did."""
    export_has: frozenset[str] = frozenset()
    """The columns that mark a table as their export, in lower case and with only letters and digits."""
    export_columns: Mapping[str, str] = field(default_factory=dict)
    """Each field's column in that export, spelt likewise."""


@cache
def vendors() -> list[Vendor]:
    return [importlib.import_module(f"{__name__}.{module.name}").VENDOR for module in pkgutil.iter_modules(__path__)]

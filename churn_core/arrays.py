"""Array types, and index arithmetic for runs of unequal length."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.floating[Any]]
Codes: TypeAlias = NDArray[np.uint32]
Mask: TypeAlias = NDArray[np.bool_]
Structs: TypeAlias = NDArray[Any]
"""An array with named fields. Its dtype is declared where it is made."""


def bounds_of(lengths: Ints) -> Ints:
    """Where each of some back-to-back runs starts, and then where the last one ends."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=bounds[1:], dtype=np.int64)
    return bounds


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for each pair, joined into one array."""
    bounds = bounds_of(lengths)
    return np.arange(bounds[-1]) + np.repeat(starts - bounds[:-1], lengths)


def put(structs: Structs, places: Ints, values: Structs) -> None:
    """Does `structs[places] = values` as whole rows. NumPy would copy field by field, which is many times slower."""
    whole = np.dtype((np.void, structs.itemsize))
    structs.view(whole)[places] = values.view(whole)

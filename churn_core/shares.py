"""Stable shares of customers, picked by hash."""

import numpy as np
from xxhash import xxh3_64_intdigest

from churn_core.arrays import Floats


def stable_fractions(customers: list[str], purpose: str) -> Floats:
    """A number in [0, 1) for each customer that never changes, and is unrelated between purposes."""
    seed = xxh3_64_intdigest(purpose.encode())
    return np.array([(xxh3_64_intdigest(customer.encode(), seed) >> 11) / 2**53 for customer in customers])

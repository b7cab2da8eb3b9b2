"""Looking up many customers' pasts and futures at once."""

import numpy as np

from churn_core.arrays import Floats, Ints
from churn_core.times import FOREVER, NEVER


class Timeline:
    """Moments of one kind, to be looked up by customer and time."""

    def __init__(self, owners: Ints, times: Ints) -> None:
        order = np.lexsort((times, owners))
        self.owners, self.times = owners[order], times[order]
        # Complex numbers sort by their real part and then their imaginary part, and hold both exactly.
        self._keys = self.owners + 1j * self.times

    def rank(self, owners: Ints, at: Ints) -> Ints:
        return np.searchsorted(self._keys, owners + 1j * at)

    def first_from(self, owners: Ints, at: Ints) -> Ints:
        return self._time(self.rank(owners, at), owners, FOREVER)

    def last_before(self, owners: Ints, at: Ints) -> Ints:
        return self._time(self.rank(owners, at) - 1, owners, NEVER)

    def count(self, owners: Ints, since: Ints, at: Ints) -> Ints:
        return self.rank(owners, at) - self.rank(owners, since)

    def total(self, values: Floats, owners: Ints, since: Ints, at: Ints) -> Floats:
        """The sum in [since, at) of a value for each moment, given in the timeline's order."""
        sums = np.append(0.0, np.cumsum(values, dtype=np.float64))
        total: Floats = sums[self.rank(owners, at)] - sums[self.rank(owners, since)]
        return total

    def latest(self, values: Floats, owners: Ints, at: Ints) -> Floats:
        return np.where(self.last_before(owners, at) == NEVER, 0, np.append(values, 0)[self.rank(owners, at) - 1])

    def _time(self, index: Ints, owners: Ints, otherwise: int) -> Ints:
        theirs = np.append(self.owners, -1)[index] == owners
        return np.where(theirs, np.append(self.times, otherwise)[index], otherwise)

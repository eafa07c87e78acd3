"""An exact test that ranks are uniform, and the simultaneous band that goes with it.

The statistic is the least binomial tail probability of the ranks' distribution function over a
grid. The band holds the counts whose tail probability is above a threshold.
"""

import numpy as np
from scipy import stats

from abcopula.support.arrays import Array

GRID = np.arange(1, 20) / 20


class Uniformity:
    """The test for `n` ranks."""

    def __init__(self, n: int) -> None:
        self.n, counts = n, np.arange(n + 1)
        below, above = stats.binom.cdf(counts, n, GRID[:, None]), stats.binom.sf(counts - 1, n, GRID[:, None])
        self._tails = np.minimum(below, above)
        self._step = np.trim_zeros(stats.poisson.pmf(counts, n / (len(GRID) + 1)), "b")

    def _escape(self, threshold: float) -> float:
        """The chance that uniform ranks have a tail probability of at most `threshold` somewhere."""
        # Counts grow as a Poisson process does, given that it ends at n.
        inside = np.ones(1)
        for tails in self._tails:
            inside = np.convolve(inside, self._step)[: self.n + 1]
            inside *= tails[: len(inside)] > threshold * (1 + 1e-9)
        stays = np.convolve(inside, self._step)[self.n] / stats.poisson.pmf(self.n, self.n)
        # Rounding hides tiny chances, where the union bound is nearly exact.
        return float(1 - stays) if threshold > 1e-9 else 2 * len(GRID) * threshold

    def p_value(self, ranks: Array) -> float:
        """The chance of ranks at least this uneven."""
        counts = np.searchsorted(np.sort(ranks), GRID)
        return self._escape(self._tails[np.arange(len(GRID)), counts].min())

    def band(self, miss: float) -> tuple[Array, Array]:
        """The least and greatest shares at each grid point, which uniform ranks leave with chance at most `miss`."""
        low, high = miss / (2 * len(GRID)), miss
        for _ in range(12):
            middle = np.sqrt(low * high)
            low, high = (middle, high) if self._escape(middle) <= miss else (low, middle)
        allowed = self._tails > low
        return allowed.argmax(axis=1) / self.n, 1 - allowed[:, ::-1].argmax(axis=1) / self.n

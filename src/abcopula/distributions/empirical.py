"""One-dimensional distributions estimated from weighted draws."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import exprel

from abcopula.distributions.piled import fit_any_shape
from abcopula.support.arrays import Array, Seed, effective_size, has_few_values, normalised, read_only, tally
from abcopula.support.bounds import Bounds


class Margin:
    """The methods that follow from a margin's `logpdf`, `logcdf`, `logsf` and `ppf`."""

    logpdf: Any
    logcdf: Any
    logsf: Any
    ppf: Any

    def pdf(self, x: ArrayLike) -> Array:
        """The density at `x`."""
        return np.exp(self.logpdf(x))

    def cdf(self, x: ArrayLike) -> Array:
        """The probability of at most `x`."""
        return np.exp(self.logcdf(x))

    def sf(self, x: ArrayLike) -> Array:
        """The probability of more than `x`, accurate where it is tiny."""
        return np.exp(self.logsf(x))

    def rvs(self, size: Any = None, random_state: Seed = None) -> Array:
        """Random draws."""
        return self.ppf(np.random.default_rng(random_state).random(size))

    def median(self) -> float:
        """The value with half of the probability on each side."""
        return float(self.ppf(0.5))

    def mean(self) -> float:
        """The expected value."""
        values, weights = self._nodes()
        return float(weights @ values)

    def std(self) -> float:
        """The standard deviation."""
        values, weights = self._nodes()
        return float(np.sqrt(weights @ (values - weights @ values) ** 2))

    def _nodes(self) -> tuple[Array, Array]:
        from scipy.special import ndtr

        scores = np.linspace(-7, 7, 2801)
        return self.ppf(ndtr(scores)), normalised(np.exp(-(scores**2) / 2), len(scores))


class EmpiricalDensity(Margin):
    """A smooth density estimated from draws, with a `cdf` and `ppf` that are exactly its own.

    Parameters
    ----------
    draws
        A one-dimensional sample with at least two distinct values.
    weights
        One for each draw, on any scale.
    bounds
        `(low, high)`, with None for no limit. The density is zero outside and does not sag inside.

    Fitting sorts the draws once; evaluating costs the same however many there were.

    Examples
    --------
    >>> waits = np.random.default_rng(1).exponential(size=10_000)
    >>> density = EmpiricalDensity(waits, bounds=(0, None))
    >>> density.pdf([-1.0, 0.0]).round(1).tolist()
    [0.0, 1.0]
    """

    def __init__(self, draws: ArrayLike, weights: ArrayLike | None = None, bounds: Any = None) -> None:
        values, mass, n = _tallied(draws, weights)
        limits = Bounds.of(bounds)
        limits.require(values, "the draws")
        if len(values) < 2:
            raise ValueError(f"a density needs two distinct draws, but all are {values[0]:g}")
        self._tabulate(*fit_any_shape(values, mass, n, limits), limits)

    @classmethod
    def from_grid(cls, grid: ArrayLike, log_density: ArrayLike, bounds: Any = None) -> Self:
        """The density whose log joins these points with straight lines, normalised."""
        density = cls.__new__(cls)
        density._tabulate(np.array(grid, dtype=float), np.array(log_density, dtype=float), Bounds.of(bounds))
        return density

    def _tabulate(self, grid: Array, log_density: Array, bounds: Bounds) -> None:
        self.bounds, self.grid, self.log_density = bounds, read_only(grid), read_only(log_density)
        # The upper tail is the lower tail of the mirror image, so neither is ever found as 1 - cdf.
        self._lower = _LowerTail(grid, log_density, bounds.low)
        self._upper = _LowerTail(-grid[::-1], log_density[::-1], -bounds.high)
        self._log_total = np.logaddexp(self._lower.log_below[-1], self._upper.log_below[0])

    def logpdf(self, x: ArrayLike) -> Array:
        """The log of the density; minus infinity outside the bounds."""
        x = np.asarray(x, dtype=float)
        result = np.asarray(np.interp(x, self.grid, self.log_density - self._log_total))
        for tail, signed in ((self._lower, x), (self._upper, -x)):
            beyond = signed < tail.grid[0]
            if beyond.any():
                result[beyond] += -np.inf if tail.bounded else tail.slopes[0] * (signed[beyond] - tail.grid[0])
        return result[()]

    def logcdf(self, x: ArrayLike) -> Array:
        """The log of the probability of at most `x`."""
        return self._log_share(self._lower, np.asarray(x, dtype=float))

    def logsf(self, x: ArrayLike) -> Array:
        """The log of the probability of more than `x`."""
        return self._log_share(self._upper, -np.asarray(x, dtype=float))

    def _log_share(self, tail: "_LowerTail", x: Array) -> Array:
        return np.where(x >= tail.grid[-1], 0.0, np.minimum(tail.log_mass(x) - self._log_total, 0.0))[()]

    def ppf(self, q: ArrayLike) -> Array:
        """The inverse of `cdf`."""
        q = np.asarray(q, dtype=float)
        return self._quantile(np.minimum(q, 1 - q), q > 0.5)

    def isf(self, q: ArrayLike) -> Array:
        """The inverse of `sf`."""
        q = np.asarray(q, dtype=float)
        return self._quantile(np.minimum(q, 1 - q), q <= 0.5)

    def _quantile(self, tail_probability: Array, upper: Array) -> Array:
        result = np.empty(upper.shape)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_mass = np.asarray(np.log(tail_probability) + self._log_total)
        result[~upper] = self._lower.point(log_mass[~upper])
        result[upper] = -self._upper.point(log_mass[upper])
        return np.clip(result, *self.bounds)[()]

    def mode(self) -> float:
        """The value where the density peaks."""
        return float(self.grid[np.argmax(self.log_density)])

    def support(self) -> Bounds:
        """The bounds."""
        return self.bounds

    def __repr__(self) -> str:
        return f"EmpiricalDensity(mean={self.mean():.4g}, sd={self.std():.4g})"


class _LowerTail:
    """The mass below any point, and its inverse, for a density that is exponential in each cell."""

    def __init__(self, grid: Array, log_density: Array, low: float) -> None:
        self.grid, self.log_density, self.slopes = grid, log_density, np.diff(log_density) / np.diff(grid)
        self.bounded = bool(np.isfinite(low) or self.slopes[0] <= 0)  # a tail that does not fall has to stop
        first = -np.inf if self.bounded else log_density[0] - np.log(self.slopes[0])
        cells = self._log_piece(np.arange(len(self.slopes)), np.diff(grid))
        self.log_below = np.logaddexp.accumulate(np.append(first, cells))

    def _log_piece(self, cell: Array, width: Array) -> Array:
        rise = self.slopes[cell] * width
        with np.errstate(divide="ignore"):
            return self.log_density[cell] + np.maximum(rise, 0) + np.log(width * exprel(-np.abs(rise)))

    def log_mass(self, x: Array) -> Array:
        inside = np.clip(x, self.grid[0], self.grid[-1])
        cell = np.minimum(np.searchsorted(self.grid, inside, side="right") - 1, len(self.slopes) - 1)
        with np.errstate(invalid="ignore"):
            result = np.logaddexp(self.log_below[cell], self._log_piece(cell, inside - self.grid[cell]))
        return result if self.bounded else result + self.slopes[0] * np.minimum(x - self.grid[0], 0)

    def point(self, log_mass: Array) -> Array:
        cell = np.clip(np.searchsorted(self.log_below, log_mass) - 1, 0, len(self.slopes) - 1)
        slope = self.slopes[cell]
        with np.errstate(all="ignore"):
            # The width that would hold the remaining mass if the density were flat.
            flat = np.exp(log_mass - self.log_density[cell]) * -np.expm1(self.log_below[cell] - log_mass)
            width = np.where(np.abs(slope * flat) < 1e-12, flat, np.log1p(np.maximum(slope * flat, -1)) / slope)
            inside = np.minimum(self.grid[cell] + width, self.grid[cell + 1])
            before = self.grid[0] + (0 if self.bounded else (log_mass - self.log_below[0]) / self.slopes[0])
        return np.where(log_mass <= self.log_below[0], before, inside)


class EmpiricalMass(Margin):
    """The distribution that gives each distinct draw its share of the weight. Used for integers.

    Examples
    --------
    >>> EmpiricalMass([1, 1, 1, 4]).pmf([1, 2, 4]).round(2).tolist()
    [0.75, 0.0, 0.25]
    """

    def __init__(self, draws: ArrayLike, weights: ArrayLike | None = None) -> None:
        values, mass, _ = _tallied(draws, weights)
        self.values, self.mass = read_only(values), read_only(mass)
        self._below = np.minimum(np.r_[0, np.cumsum(mass)[:-1], 1], 1)
        self._above = np.minimum(np.r_[1, np.cumsum(mass[::-1])[-2::-1], 0], 1)

    def pmf(self, x: ArrayLike) -> Array:
        """The probability of exactly `x`."""
        at = np.minimum(np.searchsorted(self.values, x), len(self.values) - 1)
        return np.where(self.values[at] == x, self.mass[at], 0.0)[()]

    def logpdf(self, x: ArrayLike) -> Array:
        """The log of `pmf`."""
        return _log(self.pmf(x))

    def logcdf(self, x: ArrayLike) -> Array:
        """The log of the probability of at most `x`."""
        return _log(self._below[np.searchsorted(self.values, x, side="right")])

    def logsf(self, x: ArrayLike) -> Array:
        """The log of the probability of more than `x`."""
        return _log(self._above[np.searchsorted(self.values, x, side="right")])

    def ppf(self, q: ArrayLike) -> Array:
        """The least value whose `cdf` reaches `q`."""
        at = np.searchsorted(self._below[1:], np.asarray(q) * (1 - 1e-14))
        return self.values[np.minimum(at, len(self.values) - 1)]

    def mode(self) -> float:
        """The most probable value."""
        return float(self.values[np.argmax(self.mass)])

    def _nodes(self) -> tuple[Array, Array]:
        return self.values, self.mass

    def __repr__(self) -> str:
        return f"EmpiricalMass(mean={self.mean():.4g}, sd={self.std():.4g})"


def fit_margin(draws: Array, weights: Array, bounds: Bounds, integer: bool) -> EmpiricalDensity | EmpiricalMass:
    """A mass function for an integer, or for a parameter that takes only a few values; else a density."""
    if integer or has_few_values(draws[weights > 0]):
        return EmpiricalMass(draws, weights)
    return EmpiricalDensity(np.clip(draws.astype(float), *bounds), weights, bounds)


def _tallied(draws: ArrayLike, weights: ArrayLike | None) -> tuple[Array, Array, float]:
    values = np.asarray(draws, dtype=float)
    values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
    if values.ndim != 1 or len(values) == 0:
        raise ValueError(f"draws must be one-dimensional and not empty, but have shape {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError("draws must be finite, but some are NaN or infinite")
    shares = normalised(weights, len(values))
    return *tally(values, shares), effective_size(shares)


def _log(probability: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(probability)

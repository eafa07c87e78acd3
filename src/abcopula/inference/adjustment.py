"""Regression adjustment: move each accepted draw to where it would be had it matched exactly."""

from collections.abc import Sequence

import numpy as np

from abcopula.support.arrays import Array, effective_size
from abcopula.support.bounds import Bounds

ADJUSTMENTS = (None, "linear", "heteroscedastic", "ridge", "auto")
_MOST_QUADRATIC = 8  # summaries; beyond this the products outnumber what a neighbourhood can fit


class Regression:
    """Weighted least squares with an intercept on fixed covariates, for any number of responses.

    The covariates are offsets from the observation, so the intercept is the fit there. Directions
    in which they do not vary (constant or duplicated summaries) are dropped.
    """

    def __init__(self, covariates: Array, weights: Array) -> None:
        self.weights = weights / weights.sum()
        centre = self.weights @ covariates
        centred = covariates - centre
        gram = (centred.T * self.weights) @ centred
        sd = np.sqrt(np.diag(gram))
        sd = np.where(sd > 1e-12 * np.abs(centre), sd, np.inf)
        eigenvalues, vectors = np.linalg.eigh(gram / np.outer(sd, sd))
        kept = eigenvalues > 1e-11
        self.eigenvalues, self.rank = eigenvalues[kept], int(kept.sum())
        whiten = vectors[:, kept] / np.sqrt(self.eigenvalues) / sd[:, None]
        self.basis, self.origin = centred @ whiten, -centre @ whiten

    def shift(self, responses: Array, ridge: bool = False) -> Array:
        """The fit at each row less the fit at the observation."""
        centred = responses - self.weights @ responses
        slopes = (self.basis.T * self.weights) @ centred
        if ridge:
            slopes = slopes * self._ridge_factors(slopes, self.weights @ centred**2)
        return self.basis @ slopes - self.origin @ slopes

    def unexplained(self, responses: Array) -> Array:
        """The variance of each response's residuals."""
        centred = responses - self.weights @ responses
        slopes = (self.basis.T * self.weights) @ centred
        return np.maximum(self.weights @ centred**2 - (slopes**2).sum(axis=0), 1e-300)

    def _ridge_factors(self, slopes: Array, variance: Array) -> Array:
        """Shrinkage along each direction, at the penalty that generalised cross-validation prefers."""
        factors = self.eigenvalues / (self.eigenvalues + np.logspace(-6, 3, 37)[:, None])
        residual = variance - (factors * (2 - factors)) @ slopes**2
        spare = np.maximum(1 - (1 + factors.sum(axis=1)) / effective_size(self.weights), 1e-9)
        return factors[np.argmin(residual / spare[:, None] ** 2, axis=0)].T


def adjust_draws(
    theta: Array, gaps: Array, weights: Array, method: str | None, bounds: Sequence[Bounds], integers: Sequence[bool]
) -> Array:
    """Adjusted draws, inside their bounds, with integers still integers.

    `gaps` are the accepted summaries less the observed ones, on any scale.
    """
    if method is None or not gaps.any():
        return theta
    linear = Regression(gaps, weights)
    n_rows, needed = np.count_nonzero(weights), 2 * (linear.rank + 1) + 1
    if n_rows < (5 if method == "ridge" else needed):
        raise ValueError(
            f"too few rows for a regression: {n_rows} carry weight, and a fit to {gaps.shape[1]} summaries "
            f"needs {max(needed, 2 * gaps.shape[1] + 3)}. "
            "Raise quantile or tolerance, simulate more, or pass adjust=None"
        )
    # An integer stands for the unit interval around it, so a value on the bound is an ordinary one.
    ranges = [limits.padded(0.5 * integer) for limits, integer in zip(bounds, integers)]
    free = np.array([limits.to_line(column) for limits, column in zip(ranges, theta.T)]).T
    if method == "auto":
        moved = _chosen_adjustment(free, gaps, linear)
    else:
        moved = free - linear.shift(free, ridge=method == "ridge")
    if method == "heteroscedastic":
        centre = moved.mean(axis=0)
        squares = (moved - centre) ** 2
        log_squares = np.log(np.maximum(squares, 1e-24 * squares.mean(axis=0) + 1e-300))
        moved = centre + (moved - centre) * np.exp(-np.clip(linear.shift(log_squares), -60, 60) / 2)
    adjusted = np.array([limits.from_line(column) for limits, column in zip(ranges, moved.T)]).T
    for j in np.flatnonzero(integers).tolist():
        adjusted[:, j] = np.clip(np.rint(adjusted[:, j]), np.ceil(bounds[j].low), np.floor(bounds[j].high))
    return np.where(np.ptp(theta, axis=0) == 0, theta, adjusted)


def quadratic_terms(covariates: Array) -> Array:
    """The covariates, followed by their squares and products."""
    i, j = np.triu_indices(covariates.shape[1])
    return np.concatenate([covariates.T, covariates.T[i] * covariates.T[j]]).T


def _chosen_adjustment(free: Array, gaps: Array, linear: Regression) -> Array:
    """A linear adjustment, with curvature and a changing spread wherever the rows show them (by BIC)."""
    weights, n = linear.weights, effective_size(linear.weights)
    fits = [linear]
    if gaps.shape[1] <= _MOST_QUADRATIC and n > 10 * (gaps.shape[1] + 1) ** 2:
        fits.append(Regression(quadratic_terms(gaps), weights))
    ranks = np.array([fit.rank for fit in fits])

    def cost(response: Array) -> Array:
        return n * np.log([fit.unexplained(response) for fit in fits]) + ranks * np.log(n)

    moved = np.empty_like(free)
    for j, response in enumerate(free.T):
        fit = fits[int(np.argmin(cost(response)))]
        level = response - fit.shift(response)
        centre = weights @ level
        residual = level - centre
        # The offset keeps a residual near zero from dominating the fit through its log.
        size = np.log(np.abs(residual) + 0.5 * weights @ np.abs(residual) + 1e-300)
        costs, steady = cost(size), n * np.log(weights @ (size - weights @ size) ** 2 + 1e-300)
        if costs.min() < steady:
            residual = _evened(residual, fits[int(np.argmin(costs))], weights)
        # Residuals of a fitted line are smaller than fresh errors would be.
        moved[:, j] = centre + residual * np.sqrt(n / max(n - fit.rank - 1, 1))
    return moved


def _evened(residual: Array, fit: Regression, weights: Array) -> Array:
    """Residuals rescaled to their spread at the observation, by a log-linear fit to their sizes."""
    for _ in range(4):
        size = np.abs(residual)
        residual = residual * np.exp(-np.clip(fit.shift(np.minimum(size / (weights @ size), 8)), -1, 1))
    return residual

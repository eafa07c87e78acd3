"""Correlation matrices: estimated from ranks, shrunk towards zero, and repaired."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from abcopula.support.arrays import Array, mid_ranks, normalised
from abcopula.support.checks import number


def normal_scores(values: Array, weights: Array | None = None) -> Array:
    """Each value's rank, expressed as a quantile of the standard normal."""
    return ndtri(np.clip(mid_ranks(values, weights), 1e-15, 1 - 1e-15))


def rank_correlation(draws: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """The correlation matrix of the columns' normal scores, which no change of margins can alter.

    Examples
    --------
    >>> x = np.arange(1.0, 100)
    >>> float(rank_correlation(np.column_stack([x, np.exp(x)]))[0, 1].round(6))
    1.0
    """
    values = np.asarray(draws, dtype=float)
    if values.ndim != 2 or not np.isfinite(values).all() or (np.ptp(values, axis=0) == 0).any():
        raise ValueError("draws must be a finite 2-D array, one draw a row, and every column must vary")
    shares = normalised(weights, len(values))
    scores = [normal_scores(column, shares) for column in values.T]
    return unit_diagonal(np.atleast_2d(np.cov(scores, aweights=shares, ddof=0)))


def unit_diagonal(covariance: Array) -> Array:
    """The correlation matrix of a covariance matrix."""
    sd = np.sqrt(np.diag(covariance))
    corr = (covariance + covariance.T) / (2 * np.outer(sd, sd))
    np.fill_diagonal(corr, 1)
    return corr


def checked_pairwise(corr: ArrayLike) -> Array:
    """`corr` as a symmetric matrix with a unit diagonal. It need not be positive definite."""
    matrix = np.array(corr, dtype=float)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.size == 0:
        raise ValueError(f"a correlation matrix must be square, not of shape {matrix.shape}")
    if not np.isfinite(matrix).all() or np.abs(matrix).max() > 1 + 1e-8:
        raise ValueError("correlations must be finite and lie from -1 to 1")
    if np.abs(matrix - matrix.T).max() > 1e-8 or np.abs(np.diag(matrix) - 1).max() > 1e-8:
        raise ValueError("a correlation matrix must be symmetric, with ones on its diagonal")
    return unit_diagonal(matrix)


class Repair(NamedTuple):
    """A valid correlation matrix, and how far it is from the one given."""

    corr: Array
    distance: float
    """In the Frobenius norm."""
    largest_change: float
    """Of any one correlation."""


def nearest_correlation(corr: ArrayLike, least_eigenvalue: float = 1e-6, errors: ArrayLike | None = None) -> Repair:
    """The nearest positive-definite correlation matrix, by alternating between the two conditions (ADMM).

    With `errors`, a matrix of standard errors, changes are measured in those units, so that well-known
    correlations stay put.

    Examples
    --------
    >>> repair = nearest_correlation([[1, 0.9, 0.9], [0.9, 1, -0.9], [0.9, -0.9, 1]])
    >>> round(repair.largest_change, 3)
    0.4
    """
    given = checked_pairwise(corr)
    floor = number(least_eigenvalue, "least_eigenvalue", 1e-12, 0.99)
    if np.linalg.eigvalsh(given)[0] >= floor:
        return Repair(given, 0.0, 0.0)
    noise = np.ones_like(given) if errors is None else np.square(errors, dtype=float)
    if noise.shape != given.shape or not np.isfinite(noise).all():
        raise ValueError(f"errors must be finite, with the matrix's shape {given.shape}")
    np.fill_diagonal(noise, 0)
    noise *= (2 if errors is None else 20) / noise.max()
    definite, debt = given, np.zeros_like(given)
    for _ in range(200):
        close = (given + noise * (definite - debt)) / (1 + noise)
        eigenvalues, vectors = np.linalg.eigh(close + debt)
        before, definite = definite, (vectors * np.maximum(eigenvalues, floor)) @ vectors.T
        # Carrying the disagreement forward makes the limit the nearest valid matrix, not just any.
        debt += close - definite
        if max(np.abs(close - definite).max(), np.abs(before - definite).max()) < max(1e-8, floor / 100):
            break
    repaired = unit_diagonal(definite)
    return Repair(repaired, float(np.linalg.norm(repaired - given)), float(np.abs(repaired - given).max()))


def shrink_correlations(estimates: Array, sizes: Array) -> Array:
    """Posterior means of many correlations, each estimated from `sizes` draws.

    The prior is learnt from the estimates themselves: on Fisher's scale, a spike at zero plus
    normals of doubling width. Where most pairs are independent, noise goes to nearly zero; where
    weak correlations are common, they are kept.
    """
    if len(estimates) == 0:
        return estimates
    z, noise = np.arctanh(np.clip(estimates, -1 + 1e-9, 1 - 1e-9)), 1 / np.maximum(sizes - 3, 1)
    widths = np.sqrt(np.median(noise)) * 2.0 ** np.arange(14)
    spread = np.append(0, widths[: np.searchsorted(widths, 2 * np.abs(z).max()) + 1] ** 2)
    total = noise[:, None] + spread
    log_fit = -(z[:, None] ** 2 / total + np.log(total)) / 2
    fit = np.exp(log_fit - log_fit.max(axis=1, keepdims=True))
    shares = np.full(len(spread), 1 / len(spread))
    for _ in range(300):
        counts = shares * ((1 / (fit @ shares)) @ fit)
        counts[0] += 1  # one imagined independent pair settles cases with little evidence
        shares = counts / counts.sum()
    shrunk = np.tanh(z * ((fit * spread / total) @ shares) / (fit @ shares))
    return np.where(np.abs(shrunk) < 1e-9, 0.0, shrunk)

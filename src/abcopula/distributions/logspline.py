"""A smooth log-density fitted to weighted draws.

The log-density is a cubic spline with knots at quantiles of the draws. It maximises the likelihood
less a penalty on its third derivative. The penalty is zero for a normal, an exponential and a
uniform, so with little evidence the fit falls back on those, cut off at any bounds. The draws
choose the penalty's strength through the marginal likelihood.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

from abcopula.support.arrays import Array
from abcopula.support.bounds import Bounds

_CELLS = 16  # straight pieces of log-density between neighbouring knots
_STRENGTHS = 10.0 ** np.array([8, 6, 4, 3, 2, 1, 0, -1, -2, -3])
_SKEW_VARIANCE = 0.2**2


def fit_log_density(values: Array, mass: Array, n: float, bounds: Bounds) -> tuple[Array, Array]:
    """Grid points and the unnormalised log-density at each, reaching far into the tails.

    `values` are distinct and sorted, `mass` sums to one, and `n` is the effective number of draws.
    """
    from scipy.interpolate import BSpline

    centre = values[np.searchsorted(np.cumsum(mass), 0.5)]
    unit = mass @ np.abs(values - centre)
    values, low, high = (values - centre) / unit, (bounds.low - centre) / unit, (bounds.high - centre) / unit
    knots = _knots(values, mass, n, low, high)
    widths = np.diff(knots)
    grid = np.append((knots[:-1, None] + widths[:, None] * np.arange(_CELLS) / _CELLS).ravel(), knots[-1])

    splines = BSpline(np.r_[[knots[0]] * 3, knots, [knots[-1]] * 3], np.eye(len(knots) + 2), 3)
    basis = splines(grid)
    # Scaling by each interval's own width lets the fit bend where the draws are dense.
    roughness = splines(knots[:-1] + widths / 2, nu=3) * widths[:, None] ** 3
    coefficients, strength = _smoothest_fit(basis, roughness, widths**3, n * _binned(values, mass, grid), grid)

    log_density, curvature = basis @ coefficients, splines(knots[[0, -1]], nu=2) @ coefficients
    left = _tail(-grid[::-1], log_density[::-1], curvature[0], -low)
    right = _tail(grid, log_density, curvature[1], high)
    grid = np.concatenate([-left[0][::-1], grid, right[0]])
    log_density = np.concatenate([left[1][::-1], log_density, right[1]])
    if strength < _STRENGTHS[0] or n < 1000:
        log_density = np.maximum(log_density, _floor(values, mass, n, grid))

    grid = np.clip(centre + unit * grid, *bounds)
    grid[0] = bounds.low if np.isfinite(low) else grid[0]
    grid[-1] = bounds.high if np.isfinite(high) else grid[-1]
    grid, first = np.unique(grid, return_index=True)
    return grid, log_density[first]


def _floor(values: Array, mass: Array, n: float, grid: Array) -> Array:
    """The least log-density that n draws can justify. A spline would dive where there are none."""
    at = np.searchsorted(values, grid)
    gaps = values[np.minimum(at + 1, len(values) - 1)] - values[np.maximum(at - 2, 0)]
    # Draws that happen to crowd must not raise a spike, so no gap counts as less than the knots' spacing.
    floor = np.log(
        min(0.1 / n, mass.min() * 10 + 1e-300) / np.maximum(gaps, _CELLS * np.abs(np.gradient(grid)) + 1e-12)
    )
    variance = mass @ (values - mass @ values) ** 2
    for side in (1, -1):
        outer, shares = side * values[::-side], mass[::-side]
        m = int(np.clip(np.searchsorted(np.cumsum(shares), 10 / n), 1, len(values) - 1))
        # The outermost draws' mean excess is the scale of an exponential tail.
        scale = max(shares[:m] @ (outer[:m] - outer[m]) / shares[:m].sum(), 1e-12)
        beyond = (side * grid - outer[0]) / scale
        tail = np.log(min(0.5 / n, shares[0]) / scale) - beyond - beyond**2 / (2 * max(variance / scale**2, 25))
        floor = np.where(beyond > 0, tail, floor)
    return floor


def _knots(values: Array, mass: Array, n: float, low: float, high: float) -> Array:
    """Quantiles that reach into both tails, with more added so that the spacing changes gently."""
    reach = -ndtri(2 / max(n, 8))
    steps = np.linspace(-1, 1, int(np.clip(7 * n**0.2, 4, 64)))[1:-1]
    levels = ndtr(reach * steps * (1 + steps**2) / 2)
    inner = np.interp(levels, np.cumsum(mass) - mass / 2, values)
    # Knots closer than the gaps between rounded values would put a spike on each value.
    gaps = np.diff(values)
    least = max(2 * np.median(gaps), 1e-12) if len(values) < n / 4 else 1e-12
    knots = [values[0]]
    for knot in inner:
        if min(knot - knots[-1], values[-1] - knot) >= least:
            knots.append(knot)
    knots.append(values[-1])
    # Empty intervals beyond the draws are what tells the fit to fall away.
    steps = np.array([1, 3, 7])
    before, after = knots[0] - (knots[1] - knots[0]) * steps, knots[-1] + (knots[-1] - knots[-2]) * steps
    graded = np.r_[before[::-1], knots, after]
    for limit, side in ((low, 1), (high, -1)):
        if side * graded[::side][0] < side * limit:
            inside = graded[::side][side * graded[::side] > side * limit]
            sliver = len(inside) > 1 and abs(inside[0] - limit) < abs(inside[1] - inside[0]) / 2
            graded = np.r_[limit, inside[int(sliver) :]][::side]
    body = np.interp([0.05, 0.95], np.cumsum(mass), values)  # within it, no dip between modes may go unknotted
    for _ in range(24):
        widths = np.diff(graded)
        beside = np.minimum(np.r_[np.inf, widths[:-1]], np.r_[widths[1:], np.inf])
        wide = widths > 4 * beside
        wide |= (widths > max((body[1] - body[0]) / 16, 2 * least)) & (graded[:-1] > body[0]) & (graded[1:] < body[1])
        if not wide.any() or len(graded) > 150:
            break
        graded = np.sort(np.r_[graded, (graded[:-1] + widths / 2)[wide]])
    return graded


def _binned(values: Array, mass: Array, grid: Array) -> Array:
    """Each value's mass, shared between the grid points on either side of it."""
    place = np.interp(values, grid, np.arange(len(grid)))
    cell = np.minimum(place.astype(int), len(grid) - 2)
    upper = mass * (place - cell)
    return np.bincount(cell, mass - upper, len(grid)) + np.bincount(cell + 1, upper, len(grid))


def _smoothest_fit(basis: Array, roughness: Array, cubic: Array, counts: Array, grid: Array) -> tuple[Array, float]:
    """Spline coefficients, and the penalty's strength, at the best marginal likelihood (by Laplace).

    `cubic` is the roughness of a plain cubic. Every fit but the first is charged little for that
    direction, because a steady skew is the commonest way to differ from a normal.
    """
    widths = np.gradient(grid)
    widths[[0, -1]] /= 2
    log_exposure, observed = np.log(counts.sum() * widths), counts @ basis
    information = _banded_gram(basis)
    skew = np.outer(cubic, cubic @ roughness) / (cubic @ cubic)
    mean = np.average(grid, weights=counts)
    variance = np.average((grid - mean) ** 2, weights=counts)
    normal = -((grid - mean) ** 2 / variance + np.log(2 * np.pi * variance)) / 2
    coefficients = np.linalg.solve(basis.T @ basis, normal @ basis)
    best, best_evidence, best_strength = coefficients, -np.inf, 0.0
    for strength in _STRENGTHS:
        relief = 1.0 if strength == _STRENGTHS[0] else (1 + _SKEW_VARIANCE * strength * cubic @ cubic) ** -0.5
        # The faint ridge keeps the fit finite where there are no draws at all.
        penalty = np.vstack([np.sqrt(strength) * (roughness - (1 - relief) * skew), 3e-5 * np.eye(len(best))])
        coefficients, evidence = _newton(basis, information, log_exposure, observed, penalty, coefficients)
        evidence += len(roughness) * np.log(strength) / 2 + np.log(relief)
        # Missing a real skew costs more than fitting a false one, so the plain normal gives way easily.
        if evidence > best_evidence - (best_strength == _STRENGTHS[0] and strength == _STRENGTHS[1]):
            best, best_evidence, best_strength = coefficients, evidence, strength
        elif evidence < best_evidence - 8 and strength < 1e3:
            break
    return best, best_strength


def _banded_gram(basis: Array) -> Callable[[Array], Array]:
    """`w -> basis.T @ diag(w) @ basis`, using the fact that only four splines are alive at each point."""
    size = basis.shape[1]
    alive = np.minimum(np.arange(len(basis)) // _CELLS, size - 4) + np.arange(4)[:, None]
    values = basis[np.arange(len(basis)), alive]
    cells, products = (alive[:, None] * size + alive).ravel(), values[:, None] * values
    return lambda weights: np.bincount(cells, (products * weights).ravel(), size**2).reshape(size, size)


def _newton(
    basis: Array,
    information: Callable[[Array], Array],
    log_exposure: Array,
    observed: Array,
    penalty: Array,
    start: Array,
) -> tuple[Array, float]:
    """The coefficients that maximise a Poisson likelihood less `|penalty @ c|**2 / 2`, and the integral's log."""
    from scipy.linalg.lapack import dposv

    def evaluate(at: Array) -> tuple[float, Array]:
        expected = np.exp(np.minimum(basis @ at + log_exposure, 200))
        return observed @ at - expected.sum() - np.square(penalty @ at).sum() / 2, expected

    at, (value, expected), stiffness = start, evaluate(start), penalty.T @ penalty
    for _ in range(60):
        gradient = observed - expected @ basis - (penalty @ at) @ penalty
        factor, step, failed = dposv(information(expected) + stiffness, gradient)
        if failed:
            return start, -np.inf
        if gradient @ step < 1e-4:
            break
        trials = ((at + step / 2**halving, *evaluate(at + step / 2**halving)) for halving in range(30))
        better = next((trial for trial in trials if trial[1] > value), None)
        if better is None:
            break
        at, value, expected = better
    return at, value - np.log(np.diag(factor)).sum()


def _tail(grid: Array, log_density: Array, curvature: float, limit: float) -> tuple[Array, Array]:
    """The log-density past the last grid point, as far as `limit`: a parabola that never turns up."""
    if grid[-1] >= limit:
        return np.empty(0), np.empty(0)
    step = grid[-1] - grid[-2]
    slope = min((log_density[-1] - log_density[-2]) / step, -1 / (_CELLS * step))
    offsets = step * np.cumsum(1.03 ** np.arange(200))
    if np.isfinite(limit):
        offsets = np.append(offsets[offsets < limit - grid[-1]], limit - grid[-1])
    with np.errstate(over="ignore"):
        fall = np.maximum(offsets * (slope + min(curvature, 0) * offsets / 2), -1e300)
    return grid[-1] + offsets, log_density[-1] + fall

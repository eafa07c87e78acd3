"""Densities that are infinite at an edge: a gamma's of small shape, which is smooth in logarithms, or an atom."""

import numpy as np

from abcopula.distributions.logspline import fit_log_density
from abcopula.support.arrays import Array, tally
from abcopula.support.bounds import Bounds

_STEP = 0.1  # between grid points, in logarithms


def fit_any_shape(values: Array, mass: Array, n: float, bounds: Bounds) -> tuple[Array, Array]:
    """As `fit_log_density`, for draws that may pile up against an edge or lie on a bound."""
    atoms = (values == bounds.low) | (values == bounds.high)
    # Rounded draws land on a bound too, but no more often than on the values beside it.
    atoms &= mass > max(0.02, 10 * mass[~atoms].max(initial=0))
    if not atoms.any() or np.count_nonzero(~atoms) < 20:
        return _fit_on_log_scale(values, mass, n, bounds) or fit_log_density(values, mass, n, bounds)
    rest = mass[~atoms].sum()
    grid, logs = fit_any_shape(values[~atoms], mass[~atoms] / rest, n * rest, bounds)
    logs = logs - logs.max()
    logs += np.log(rest / np.trapezoid(np.exp(logs), grid))
    for bound, share in zip(values[atoms], mass[atoms]):
        side = 1 if bound == bounds.low else -1
        width = max(1e-9 * min(np.abs(values[~atoms] - bound)), 1e-11 * abs(bound), 1e-295)
        # A sliver against the bound holds the atom.
        clear = np.abs(grid - bound) > 2 * width
        x, y = grid[clear][::side], logs[clear][::side]
        sliver, height = bound + side * width * np.array([0, 1, 1.01]), np.log(share / width)
        grid, logs = np.r_[sliver, x][::side], np.r_[height, height, y[0], y][::side]
    return grid, logs


def _fit_on_log_scale(values: Array, mass: Array, n: float, bounds: Bounds) -> tuple[Array, Array] | None:
    """A fit through the log or logit; or None if the draws do not pile up at an edge."""
    low, high = _piled_edge(values, mass, bounds.low), -_piled_edge(-values[::-1], mass[::-1], -bounds.high)
    if n < 50 or np.isinf([low, high]).all():
        return None
    edges = Bounds(max(low, bounds.low), min(high, bounds.high))
    free, free_mass = tally(edges.to_line(values), mass)
    # On an open side, a tail in logarithms would reach absurd values. Past twice the last draw, it is exponential.
    reach = np.where(np.isfinite(edges), Bounds(), free[[0, -1]] + np.log([0.5, 2]))
    grid, logs = fit_log_density(free, free_mass, n, Bounds(*reach))
    alive = grid[logs > logs.max() - 100]
    first, last = np.clip([alive[0], alive[-1]], -1000, 690)
    line = np.linspace(first, last, max(int((last - first) / _STEP), 200))
    logs, x = np.interp(line, grid, logs) - logs.max(), edges.from_line(line)
    # Nearer an edge than this, neighbouring points are the same number. Their mass goes in one last cell.
    gaps = [(np.abs(x - edge), max(1e-13 * abs(edge), 1e-290)) for edge in edges if np.isfinite(edge)]
    kept = np.flatnonzero(np.all([gap > least for gap, least in gaps], axis=0))
    if len(kept) < 2:
        return None
    cells, x = np.exp(logs) * (line[1] - line[0]), x[kept]
    logs = logs[kept] - sum(np.log(gap[kept]) for gap, _ in gaps) + (np.log(np.ptp(edges)) if len(gaps) == 2 else 0)
    if np.isfinite(edges.low):
        x, logs = np.r_[edges.low, x], np.r_[_holding(cells[: kept[0]].sum(), x[0] - edges.low, logs[0]), logs]
    if np.isfinite(edges.high):
        rest = cells[kept[-1] + 1 :].sum()
        x, logs = np.r_[x, edges.high], np.r_[logs, _holding(rest, edges.high - x[-1], logs[-1])]
    return x, logs


def _piled_edge(values: Array, mass: Array, bound: float) -> float:
    """The lower edge if the draws crowd towards it over decades, and otherwise minus infinity."""
    edge = bound if np.isfinite(bound) else values[0]
    inside = values > edge
    cumulative = np.cumsum(mass[inside])
    gaps = values[inside][np.searchsorted(cumulative, cumulative[-1] * np.array([0.025, 0.1, 0.4]))] - edge
    # Four times the draws reach four times as far where the density is flat. An unstated edge needs more proof.
    return edge if (gaps[1:] > (8 if np.isfinite(bound) else 40) * gaps[:-1]).all() else -np.inf


def _holding(mass: float, width: float, inner: float) -> float:
    """The log-density at an edge that gives its cell about this mass, when `inner` is that at the other end."""
    excess = max(np.log(max(mass, 1e-300) / width) - inner, 0)
    rise = 2 * excess
    for _ in range(20):
        rise = np.logaddexp(0, np.log(rise + 1e-300) + excess)
    return inner + rise

"""Priors: a joint distribution over named parameters, or one distribution for each."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from abcopula.support.arrays import Array
from abcopula.support.bounds import Bounds, bounds_by_name
from abcopula.support.checks import distinct


class JointPrior:
    """A prior whose parameters may depend on one another.

    Parameters
    ----------
    names
        The parameters, in the order of the distribution's columns.
    distribution
        Anything with `rvs(size=, random_state=)`, giving (size, p), and `logpdf` of such rows.
    bounds
        `{name: (low, high)}`. By default, the flat edges of the support are found from `logpdf`.

    Examples
    --------
    >>> from scipy import stats
    >>> JointPrior(["a", "b"], stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]]))
    JointPrior(a, b)
    """

    def __init__(self, names: Sequence[str], distribution: Any, bounds: Mapping[Any, Any] | None = None) -> None:
        if isinstance(names, str) or len(names) == 0 or not all(isinstance(name, str) for name in names):
            raise TypeError(f"a prior needs a list of one or more parameter names, not {names!r}")
        if not hasattr(distribution, "rvs") or not _density_method(distribution):
            raise TypeError(f"a prior's distribution needs rvs and logpdf methods, but is {distribution!r}")
        self.names, self.distribution = distinct(list(names), "parameter"), distribution
        pilot = self.sample(64, np.random.default_rng(0))
        self.bounds = self._flat_edges(pilot) if bounds is None else bounds_by_name(bounds, self.names)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """`n` draws, as an (n, p) array of floats."""
        p = len(self.names)
        draws = np.asarray(self.distribution.rvs(size=n, random_state=rng), dtype=float)
        if draws.shape != (n, p) and not (min(n, p) == 1 and draws.size == n * p):
            raise ValueError(f"{n} draws of {p} named parameters must have shape {(n, p)}, not {draws.shape}")
        return draws.reshape(n, p)

    def logpdf(self, theta: Array) -> Array:
        """The log-density of each row."""
        return np.reshape(_density_method(self.distribution)(theta), len(theta))

    def _flat_edges(self, pilot: Array) -> dict[str, Bounds]:
        if pilot.min() >= 0 and np.allclose(pilot.sum(axis=1), 1):  # shares of a whole, none of which can move alone
            return dict.fromkeys(self.names, Bounds(0, 1))
        return {name: Bounds(self._edge(pilot, j, -1), self._edge(pilot, j, 1)) for j, name in enumerate(self.names)}

    def _edge(self, pilot: Array, j: int, side: int) -> float:
        """Where the support ends as parameter `j` moves outwards, if that is the same for every draw."""

        def supported(value: float) -> Array:
            moved = pilot.copy()
            moved[:, j] = value
            with np.errstate(all="ignore"):
                return self.logpdf(moved) > -np.inf

        inside = side * (side * pilot[:, j]).max()
        outside = inside + side * np.ptp(pilot[:, j])
        try:
            if not supported(inside).all() or supported(outside).any():
                return side * np.inf
            resolution = 1e-9 * abs(outside - inside)
            for _ in range(34):
                middle = (inside + outside) / 2
                inside, outside = (middle, outside) if supported(middle).any() else (inside, middle)
            # An integer's density also vanishes just past the pilot's last value.
            if not supported(inside).all() or (pilot[:, j] == np.rint(pilot[:, j])).all():
                return side * np.inf
        except ValueError:  # some densities refuse points outside their support
            return side * np.inf
        return float(np.round(outside, -int(np.log10(resolution)) - 1)) + 0.0

    def __repr__(self) -> str:
        return f"JointPrior({', '.join(self.names)})"


class Independent:
    """Separate distributions of one parameter each, as one joint distribution."""

    def __init__(self, parts: Mapping[str, Any]) -> None:
        self.parts = list(parts.values())
        self.bounds: dict[str, Any] = {}
        for name, part in parts.items():
            if not hasattr(part, "rvs") or not _density_method(part):
                raise TypeError(f"the prior of {name} must be a distribution like stats.norm(0, 1), not {part!r}")
            self.bounds[name] = part.support() if hasattr(part, "support") else None
            if self.bounds[name] is not None and np.ndim(self.bounds[name][0]):
                raise ValueError(f"the prior of {name} has several components; use JointPrior for it")
            if self.bounds[name] is not None and np.isnan(self.bounds[name]).any():
                raise ValueError(f"the prior of {name} has impossible settings, such as a negative scale")

    def rvs(self, size: int, random_state: np.random.Generator) -> Array:
        return np.array([part.rvs(size=size, random_state=random_state) for part in self.parts], dtype=float).T

    def logpdf(self, theta: Array) -> Array:
        return np.sum([_density_method(part)(column) for part, column in zip(self.parts, theta.T)], axis=0)


def as_prior(prior: JointPrior | Mapping[str, Any]) -> JointPrior:
    """A `JointPrior`, from one or from `{name: distribution}`."""
    if isinstance(prior, JointPrior):
        return prior
    if not isinstance(prior, Mapping):
        raise TypeError(f"the prior must be {{name: distribution}} or a JointPrior, not {prior!r}")
    joint = Independent(prior)
    return JointPrior(list(prior), joint, joint.bounds)


def _density_method(distribution: Any) -> Any:
    return getattr(distribution, "logpdf", None) or getattr(distribution, "logpmf", None)

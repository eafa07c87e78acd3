"""The posterior that every method returns."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from abcopula.distributions.empirical import EmpiricalDensity, EmpiricalMass, fit_margin
from abcopula.distributions.meta_gaussian import MetaGaussian
from abcopula.support.arrays import Array, Seed, effective_size, normalised, quantiles, read_only, resampled
from abcopula.support.bounds import Bounds, bounds_by_name
from abcopula.support.checks import count, distinct, position, positive
from abcopula.support.frames import named, titled_html


class Posterior:
    """Weighted draws of named parameters, with the settings that produced them.

    Attributes
    ----------
    method
        The name of the method.
    density
        A `MetaGaussian` where the method fits one, and otherwise None.

    Examples
    --------
    >>> post = Posterior(pd.DataFrame({"n": [1, 2, 5]}), weights=[1, 2, 1])
    >>> post.summary().loc["n", ["mean", "median"]].tolist()
    [2.5, 2.0]
    """

    def __init__(
        self,
        draws: pd.DataFrame,
        weights: ArrayLike | None = None,
        *,
        method: str = "draws",
        bounds: Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
        density: MetaGaussian | None = None,
        informative: Mapping[str, list[str]] | None = None,
        reports: Mapping[str, pd.DataFrame] | None = None,
    ) -> None:
        self._draws = pd.DataFrame(draws).copy()
        if self._draws.columns.dtype != "str":
            self._draws = self._draws.rename(columns=str)
        if self._draws.empty or not np.isfinite(self._draws.to_numpy(dtype=float)).all():
            raise ValueError("a posterior needs at least one draw, and every draw must be finite")
        self.names = distinct(list(self._draws.columns), "parameter")
        self._weights = read_only(normalised(weights, len(self._draws)))
        self._bounds = bounds_by_name(bounds, self.names)
        self.method, self.density = method, density
        self._settings = deepcopy(dict(settings or {}))
        self._informative = None if informative is None else deepcopy(dict(informative))
        self._reports = dict(reports or {})

    @property
    def draws(self) -> pd.DataFrame:
        """One draw a row. Read them together with `weights`."""
        return self._draws.copy(deep=False)

    @property
    def weights(self) -> Array:
        """The weight of each draw; they sum to one."""
        return self._weights

    @property
    def bounds(self) -> dict[str, Bounds]:
        """The `(low, high)` of each parameter."""
        return dict(self._bounds)

    @property
    def settings(self) -> dict[str, Any]:
        """What the method was asked for and what it found, such as the tolerance."""
        return deepcopy(self._settings)

    @property
    def informative(self) -> dict[str, list[str]] | None:
        """For copula ABC, the summaries used for each parameter. Edit this copy and pass it back."""
        return deepcopy(self._informative)

    @property
    def reports(self) -> dict[str, pd.DataFrame]:
        """Tables from the method: `"pairs"` from copula ABC, `"rounds"` from sequential ABC."""
        return {name: frame.copy(deep=False) for name, frame in self._reports.items()}

    @property
    def effective_size(self) -> float:
        """The number of equally weighted draws that would be as precise."""
        return effective_size(self._weights)

    def margin(self, parameter: str | int) -> EmpiricalDensity | EmpiricalMass:
        """The distribution of one parameter: a density, or a mass function for an integer."""
        j = position(parameter, self.names, "parameter")
        if self.density is not None:
            return self.density.marginals[j]
        column = self._draws.iloc[:, j].to_numpy()
        return fit_margin(column, self._weights, self._bounds[self.names[j]], column.dtype.kind in "iu")

    def interval(self, level: float = 0.95) -> pd.DataFrame:
        """Each parameter's `median`, and the `lower` and `upper` ends of its central interval."""
        tail = (1 - positive(level, "level", 1)) / 2
        rows = [
            quantiles(x.to_numpy(dtype=float), self._weights, [0.5, tail, 1 - tail]) for _, x in self._draws.items()
        ]
        return pd.DataFrame(rows, index=pd.Index(self.names, name="parameter"), columns=["median", "lower", "upper"])

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Mean, sd, median, mode and the central interval (`lower`, `upper`) of each parameter."""
        frame, values = self.interval(level), self._draws.to_numpy(dtype=float)
        mean = np.where(np.ptp(values, axis=0) > 0, self._weights @ values, values[0])
        frame.insert(0, "mean", mean)
        frame.insert(1, "sd", np.sqrt(self._weights @ (values - mean) ** 2))
        frame.insert(3, "mode", [self.margin(j).mode() for j in range(len(self.names))])
        return frame

    def corr(self) -> pd.DataFrame:
        """The weighted Pearson correlations of the draws; NaN for a parameter that does not vary."""
        covariance = np.atleast_2d(np.cov(self._draws.to_numpy(dtype=float).T, aweights=self._weights, ddof=0))
        sd = np.sqrt(np.diag(covariance))
        with np.errstate(invalid="ignore", divide="ignore"):
            return pd.DataFrame(covariance / np.outer(sd, sd), index=self.names, columns=self.names)

    def sample(self, n: int, seed: Seed = None) -> pd.DataFrame:
        """`n` equally weighted draws: fresh ones if there is a density, and otherwise resampled."""
        n, rng = count(n, "n", 1), np.random.default_rng(seed)
        if self.density is not None:
            integers = {str(name) for name, dtype in self._draws.dtypes.items() if dtype.kind in "iu"}
            return named(self.density.rvs(n, rng), self.names, integers)
        return self._draws.iloc[resampled(self._weights, n, rng)].reset_index(drop=True)

    def to_pandas(self, weight: str = "weight") -> pd.DataFrame:
        """The draws, with their weights as a last column."""
        if weight in self.names:
            raise ValueError(f"a parameter is named {weight!r}; pass another name for the weights")
        return pd.concat([self._draws, pd.Series(self._weights, self._draws.index, name=weight)], axis=1)

    def to_arviz(self, n: int = 10_000, seed: Seed = 0) -> Any:
        """The posterior as one ArviZ chain. ArviZ ignores weights, so unequal ones are resampled to `n`."""
        try:
            import arviz
        except ImportError:
            raise ImportError('to_arviz needs ArviZ: run pip install ".[arviz]" in the project') from None
        draws = self._draws if np.ptp(self._weights) == 0 else self.sample(n, seed)
        chain = {name: column.to_numpy()[None] for name, column in draws.items()}
        return arviz.from_dict(posterior=chain) if arviz.__version__ < "1" else arviz.from_dict({"posterior": chain})

    def _title(self) -> str:
        p = len(self.names)
        return f"Posterior ({self.method}): {len(self._draws):,} draws of {p} parameter{'s' * (p != 1)}"

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.summary().to_string(float_format='{:.4g}'.format, max_rows=20)}"

    def _repr_html_(self) -> str:
        return titled_html(self._title(), self.summary())

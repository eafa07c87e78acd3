"""A prior and a simulator, and the running of the simulator on some parameters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from abcopula.simulation.prior import JointPrior, as_prior
from abcopula.support.arrays import Array
from abcopula.support.checks import listing
from abcopula.support.frames import default_names


class SimulatorError(RuntimeError):
    """The simulator raised an exception. `parameters` holds values that set it off."""

    def __init__(self, message: str, parameters: dict[str, float] | None = None) -> None:
        super().__init__(message)
        self.parameters = parameters


class Summaries(NamedTuple):
    """What a simulator returned, as an (n, q) array with column names."""

    values: Array
    names: tuple[str, ...]

    def in_order(self, names: Sequence[str]) -> Array:
        """The values with their columns in the order of `names`."""
        if self.names == tuple(names):
            return self.values
        if set(self.names) != set(names):
            raise ValueError(
                f"the simulator must always return the same summaries, but gave {len(names)} "
                f"({listing(names)}) and then {len(self.names)} ({listing(self.names)})"
            )
        return self.values[:, [self.names.index(name) for name in names]]


@dataclass(frozen=True, init=False)
class Model:
    """A prior, and a simulator that turns parameters into summaries.

    Parameters
    ----------
    prior
        `{name: distribution}` for independent parameters, or a `JointPrior`.
    simulator
        `simulator(theta, rng)` takes an (n, p) float array in the prior's order, and returns (n, q)
        summaries as an array or a mapping of named columns. It takes all its randomness from `rng`,
        and marks a failed run with NaN.
    vectorized
        If False, the simulator takes one row and returns one row.
    thread_safe
        Set it if the simulator is NumPy code that shares no state between calls. Workers are then
        threads, which start at once and copy nothing, and every core is used by default.

    Examples
    --------
    >>> from scipy import stats
    >>> Model({"mu": stats.norm(0, 3)}, lambda theta, rng: rng.normal(theta, 1))
    Model(mu)
    """

    prior: JointPrior
    simulator: Callable[[Array, np.random.Generator], Any]
    vectorized: bool
    thread_safe: bool

    def __init__(
        self,
        prior: JointPrior | Mapping[str, Any],
        simulator: Callable[[Array, np.random.Generator], Any],
        vectorized: bool = True,
        *,
        thread_safe: bool = False,
    ) -> None:
        if not callable(simulator):
            raise TypeError(f"the simulator must be a function of (theta, rng), not {simulator!r}")
        vars(self).update(prior=as_prior(prior), simulator=simulator, vectorized=vectorized, thread_safe=thread_safe)

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, in the order of `theta`'s columns."""
        return self.prior.names

    def run_batch(self, theta: Array, rng: np.random.Generator) -> Summaries:
        """One call of a vectorised simulator. It gets a copy, so it cannot alter the table."""
        try:
            output = self.simulator(theta.copy(order="K"), rng)
        except Exception as error:
            row, n_suspects = self._culprit(theta, type(error))
            # Failing for every row, where a bare row works, is how a one-row simulator meets a batch.
            one_row = all(self._raises(rows) for rows in (theta[:1], theta[-1:])) and not self._raises(theta[0])
            hint = (
                f". It was given an array of shape {theta.shape}: if it takes one row, pass vectorized=False to Model"
            )
            raise self._failure(error, row, n_suspects, hint * one_row) from error
        return _columns(output, len(theta))

    def run_rows(self, theta: Array, keys: Array) -> Summaries:
        """A call of a one-row simulator for each row, with the random stream that its two keys select."""
        bits = np.random.PCG64(0)
        rng, state, simulator, outputs = np.random.Generator(bits), bits.state, self.simulator, []
        try:
            # Resetting one generator costs a twentieth as much as making one for each row.
            for row, (high, low) in zip(np.array(theta, order="C"), keys.tolist()):
                state["state"]["state"] = high << 64 | low
                bits.state = state
                output = simulator(row, rng)
                # A simulator may hand back the same buffer every time.
                outputs.append(output.copy() if hasattr(output, "copy") else output)
        except Exception as error:
            raise self._failure(error, theta[len(outputs)], 1) from error
        return _stacked(outputs)

    def _raises(self, theta: Array, kind: type = Exception) -> bool:
        try:
            self.simulator(theta.copy(), np.random.default_rng(0))
        except Exception as error:
            return isinstance(error, kind)
        return False

    def _culprit(self, theta: Array, kind: type) -> tuple[Array, int]:
        """A row that fails as the batch did, found by halving, and how many rows are still suspect."""
        for _ in range(len(theta).bit_length()):
            halves = np.array_split(theta, 2) if len(theta) > 1 else []
            guilty = next((half for half in halves if self._raises(half, kind)), None)
            if guilty is None:
                break
            theta = guilty
        return theta[0], len(theta)

    def _failure(self, error: Exception, row: Array, n_suspects: int, hint: str = "") -> SimulatorError:
        parameters = dict(zip(self.names, row.tolist()))
        where = "at" if n_suspects == 1 else f"on a batch of {n_suspects} rows, the first of which is"
        values = listing([f"{name}={value!r}" for name, value in parameters.items()], 20)
        return SimulatorError(f"the simulator raised {error!r} {where} {values}{hint}", parameters)

    def __repr__(self) -> str:
        return f"Model({listing(self.names)})"


def _numbers(output: Any) -> Array:
    try:
        values = np.asarray(output)
        if output is None or values.dtype.kind in "cUS":
            raise TypeError(f"it returned {'None' if output is None else values.dtype}")
        return values.astype(float) if values.dtype.kind == "O" else values
    except (TypeError, ValueError) as error:
        raise ValueError(f"the simulator must return real numbers, as many each time: {error}") from None


def _columns(output: Any, n: int) -> Summaries:
    names = None
    if isinstance(output, Mapping | pd.DataFrame):
        columns = {str(name): _numbers(column) for name, column in output.items()}
        for name, column in columns.items():
            if column.shape not in ((n,), (n, 1)):
                raise ValueError(f"for {n} rows, summary {name} must have shape ({n},), not {column.shape}")
        output, names = np.array([column.ravel() for column in columns.values()]).T, tuple(columns)
    values = _numbers(output)
    values = values[:, None] if values.shape == (n,) else values
    if values.ndim != 2 or len(values) != n or values.size == 0:
        raise ValueError(
            f"for {n} rows of parameters the simulator must return shape ({n}, q), not {values.shape}. "
            "If it takes one row at a time, pass vectorized=False to Model"
        )
    return Summaries(values, names or tuple(default_names("s", values.shape[1])))


def _stacked(outputs: list[Any]) -> Summaries:
    first, names = outputs[0], None
    if isinstance(first, Mapping) or (isinstance(first, pd.Series) and first.index.dtype.kind != "i"):
        keys = list(first.keys())
        try:
            outputs = [[row[key] for key in keys] if len(row) == len(keys) else None for row in outputs]
        except (KeyError, TypeError, IndexError) as error:
            raise ValueError(f"the simulator must always return {listing(keys)}: {error!r}") from None
        names = tuple(map(str, keys))
    values = _numbers(None if first is None else outputs).reshape(len(outputs), -1)
    if names and values.shape[1] != len(names):
        raise ValueError("each named summary of a one-row simulator must be a single number")
    return Summaries(values, names or tuple(default_names("s", values.shape[1])))

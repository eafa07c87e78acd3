"""From a model to a table of simulations."""

from typing import Any

import numpy as np

from abcopula.simulation.batches import Batch, Run, run_batches
from abcopula.simulation.model import Model
from abcopula.support.arrays import Array, copy_rows
from abcopula.support.checks import count, fits_in_memory
from abcopula.support.progress import progress
from abcopula.table import Table

MOST_SIMULATIONS = 10**10


def simulate(
    model: Model, n: int, *, seed: int | None = None, n_jobs: int | None = None, dtype: Any = float
) -> Table:
    """Draw `n` parameters from the prior and simulate summaries for each."""
    run = Run(checked_model(model), checked_seed(seed))
    theta, stats, names = simulate_rows(run, count(n, "n", 1, MOST_SIMULATIONS), n_jobs, dtype)
    return Table.adopt(theta, stats, model.names, names, model.prior.bounds)


def checked_model(model: Any) -> Model:
    """`model`, which must be a `Model`."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a Model(prior, simulator), not {type(model).__name__}")
    return model


def checked_seed(seed: Any) -> int:
    """`seed` as an int, or a fresh one for None."""
    return int(np.random.default_rng().integers(2**63)) if seed is None else count(seed, "seed")


def simulate_rows(
    run: Run, n: int, n_jobs: int | None, dtype: Any = float
) -> tuple[Array, Array, tuple[str, ...]]:
    """The parameters, summaries and summary names of a run's first `n` rows, failed ones included."""
    theta = _allocate(n, len(run.model.names), 1, dtype)
    stats, names, first_names = np.empty((0, 0)), tuple[str, ...](), tuple[str, ...]()
    with progress(n, "simulating") as advance:

        def keep(batch: Batch) -> None:
            nonlocal stats, names, first_names
            if not names:
                names = batch.summaries.names
                stats = _allocate(n, len(names), theta.shape[1], dtype)
            rows = slice(batch.start, batch.start + len(batch.theta))
            copy_rows(theta[rows], batch.theta)
            copy_rows(stats[rows], batch.summaries.in_order(names))
            advance(len(batch.theta))

        run_batches(run, [(0, n)], n_jobs, keep)
    return theta, stats, names


def _allocate(n: int, n_columns: int, n_other_columns: int, dtype: Any) -> Array:
    size = n * (n_columns + n_other_columns) * np.dtype(dtype).itemsize
    remedy = 'Ask for fewer, pass dtype="float32", or keep them on disk with store= and load=False.'
    fits_in_memory(size, f"a table of {n:,} simulations", remedy)
    return np.empty((n, n_columns), dtype, order="F")

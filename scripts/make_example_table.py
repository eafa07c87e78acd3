"""Simulate the small table and observation that notebook 05 reads by default.

Each row summarises 30 gamma-distributed waiting times, of which a share were lost and read as zero.
Run: .venv/bin/python scripts/make_example_table.py
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import abcopula as ab
from abcopula.support.atomic import write_bytes


def waits(theta, rng):
    shape, scale, lost = theta.T[:, :, None]
    times = rng.gamma(shape, scale, (len(theta), 30)) * (rng.random((len(theta), 30)) > lost)
    seen = np.where(times > 0, times, np.nan)
    return {
        "zeros": (times == 0).sum(axis=1),
        "log_mean": np.log(np.nanmean(seen, axis=1)),
        "log_sd": np.log(np.nanstd(seen, axis=1)),
        "mean_log": np.nanmean(np.log(seen), axis=1),
        "weekday": rng.integers(1, 8, len(theta)),
    }


prior = {"shape": stats.lognorm(0.6, scale=3), "scale": stats.lognorm(0.6), "lost": stats.beta(2, 10)}
table = ab.simulate(ab.Model(prior, waits), 8000, seed=1)
files = {
    "waits.csv": table.to_pandas(),
    "waits_observed.csv": pd.DataFrame(waits(np.array([[4, 0.8, 0.15]]), np.random.default_rng(2))),
}
for name, frame in files.items():
    target = Path(__file__).parents[1] / "src/abcopula/examples/data" / name
    write_bytes(target, frame.to_csv(index=False, float_format="%.5g", lineterminator="\n").encode())

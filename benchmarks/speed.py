"""abcopula beside its peers, on the same jobs in one run.

    python benchmarks/speed.py [JOB ...]

ELFI and pyABC are installed into environments of their own under benchmarks/.peers, and run the scripts in peers/.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from peers.report import first_pair
from pyarrow import csv, parquet
from scipy import stats

import abcopula as ab
from abcopula.examples import socks, twisted_normal

HERE = Path(__file__).parent
REQUIREMENTS = {"elfi": "elfi==0.8.8", "pyabc": "pyabc"}


def peer(name, job, *numbers, repeats=3):
    """The quickest of a few runs, on one BLAS thread so that idle threads do not count against it."""
    python = HERE / ".peers" / name / "bin" / "python"
    if not python.exists():
        venv.create(python.parents[1], with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-q", REQUIREMENTS[name]], check=True)
    command = [python, HERE / "peers" / f"{name}_jobs.py", job, *map(str, numbers)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    lines = (subprocess.check_output(command, env=environment).splitlines()[-1] for _ in range(repeats))
    return min(map(json.loads, lines), key=lambda run: run["cpu_s"])


def ours(work, repeats=3):
    runs = []
    for _ in range(repeats):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        runs.append({"wall_s": time.perf_counter() - wall, "cpu_s": time.process_time() - cpu})
    return min(runs, key=lambda run: run["wall_s"])


def row(job, name, theirs, own, unit="wall_s"):
    theirs, own = (x[unit] if isinstance(x, dict) else x for x in (theirs, own))
    return {"job": job, "peer": name, "unit": unit, "theirs": theirs, "ours": own, "ratio": theirs / own}


def sock_problem():
    own = ours(lambda: ab.rejection(ab.simulate(socks.model(), 1e6, seed=1), [11, 0], tolerance=0), 5)
    yield row("socks, 10^6", "elfi", peer("elfi", "socks", 1e6), own)
    slow = peer("pyabc", "socks", 2000, repeats=1)
    yield row("socks, 10^6 (theirs scaled up)", "pyabc", slow["wall_s"] * 1e6 / slow["n"], own)
    yield row("exact sock posterior", "50 ms", 0.05, ours(socks.exact_posterior))


def twisted_rejection():
    def work(adjust):
        table = ab.simulate(twisted_normal.model(100), 1e6, seed=1)
        ab.rejection(table, twisted_normal.observed(100), adjust=adjust, scale=None)

    for job, adjust in (("rejection", None), ("adjusted", "linear")):
        yield row(f"twisted normal, p = 100, {job}", "elfi", peer("elfi", job, 100, 1e6), ours(partial(work, adjust)))


def density():
    draws, x = np.random.default_rng(1).standard_normal(10_000), np.linspace(-5, 5, 100_000)
    theirs, own = ours(lambda: stats.gaussian_kde(draws)(x), 1), ours(lambda: ab.EmpiricalDensity(draws).pdf(x), 5)
    yield row("density of 10^4 draws at 10^5 points", "gaussian_kde", theirs, own)


def copula():
    for p in (10, 250):
        theirs = peer("elfi", "copula", p, 1e6, 12, repeats=1)
        table = ab.simulate(twisted_normal.model(p), 1e6, seed=1)
        own = ours(partial(ab.copula_abc, table, twisted_normal.observed(p)), 2)
        note = {"note": f"{own['wall_s']:.1f} s wall"}
        yield row(f"copula ABC, p = {p} (theirs from 12 samplers)", "elfi", theirs, own, "cpu_s") | note


def moment_error(mean, covariance):
    """KL between normals with the exact and the estimated moments of the first pair."""
    points, weights = twisted_normal.ExactPosterior([10, 0]).quadrature()
    ratio, gap = np.linalg.solve(covariance, np.cov(points.T, aweights=weights, ddof=0)), weights @ points - mean
    return (np.trace(ratio) - 2 + gap @ np.linalg.solve(covariance, gap) - np.log(np.linalg.det(ratio))) / 2


def posterior_error(post):
    return moment_error(**first_pair(*post.draws.to_numpy().T[:2], post.weights))


def sequential():
    for p in (2, 10):
        model = twisted_normal.model(p)
        fit = partial(ab.sequential_abc, model, twisted_normal.observed(p), seed=1)
        overhead = ours(partial(fit, 1e6), 2)["cpu_s"] - ours(partial(ab.simulate, model, 1e6))["cpu_s"]
        for name in REQUIREMENTS:
            theirs = peer(name, "smc", p, 1000, 10, repeats=1)
            errors = moment_error(theirs["mean"], theirs["covariance"]), posterior_error(fit(theirs["n"] // 5))
            note = {"note": f"{theirs['n']:,} simulations against a fifth"}
            yield row(f"sequential error, p = {p}", name, *errors, "nats") | note
            note = {"note": f"ours from 10,000 simulations, with an error of {posterior_error(fit(10_000)):.2g}"}
            yield row(f"sequential run, p = {p}", name, theirs, ours(partial(fit, 10_000))) | note
            each = 1e6 * (theirs["cpu_s"] - theirs["simulator_cpu_s"]) / theirs["n"]
            yield row(f"sequential overhead, p = {p}", name, each, overhead, "cpu_us") | {"note": ""}


def reading():
    frame = pa.table(list(np.random.default_rng(1).normal(size=(100, 10**6)).round(6)), [f"c{j}" for j in range(100)])
    with tempfile.TemporaryDirectory() as folder:
        for name, write, read in (
            ("a.csv", csv.write_csv, csv.read_csv),
            ("a.parquet", parquet.write_table, parquet.read_table),
        ):
            write(frame, path := Path(folder, name))
            bare, own = (
                ours(lambda read=read, path=path: read(path)),
                ours(lambda path=path: ab.read_table(path, ["c0", "c1"])),
            )
            yield row(f"10^6 x 100, {path.suffix}", "pyarrow", bare, own)
            frames = ours(lambda read=read, path=path: read(path).to_pandas())
            yield row(f"10^6 x 100, {path.suffix}", "pyarrow, to pandas", frames, own)


def overheads():
    def simulator(theta, rng):
        return [theta[0] + rng.normal(), theta[1]]

    model, rng = (
        ab.Model({"a": stats.norm(), "b": stats.expon()}, simulator, vectorized=False),
        np.random.default_rng(1),
    )
    rows = model.prior.sample(10**6, rng)
    extra = (
        ours(lambda: ab.simulate(model, 1e6, seed=1))["wall_s"]
        - ours(lambda: all(simulator(x, rng) for x in rows))["wall_s"]
    )
    yield row("one-row overhead", "5 us", 5, extra, "us")
    for p in (2, 10, 50):
        table = ab.simulate(twisted_normal.model(p), 1e6, seed=1)
        separate = ours(lambda table=table: all(ab.rejection(table, y) for y in table.stats[:200]), 2)
        yield row(
            f"200 calibration tests, p = {p}",
            "200 calls",
            separate,
            ours(lambda table=table: ab.calibration(table, ab.rejection), 2),
        )


if __name__ == "__main__":
    for job in (sock_problem, twisted_rejection, density, copula, sequential, reading, overheads):
        if len(sys.argv) == 1 or job.__name__ in sys.argv:
            print(pd.DataFrame(job()).to_string(index=False, float_format="{:.3g}".format), "\n", flush=True)

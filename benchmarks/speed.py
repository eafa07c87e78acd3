"""abcopula beside its peers, on the same jobs in one run.

    python benchmarks/speed.py SCRIPTS [JOB ...]

SCRIPTS is the folder of the peers' timing scripts, each of which prints a line of JSON. ELFI and pyABC
are installed into environments of their own under benchmarks/.peers. R's abc runs if Rscript has it.
"""

import json
import os
import shutil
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
from pyarrow import csv, parquet
from scipy import stats

import abcopula as ab
from abcopula.examples import socks, twisted_normal

REQUIREMENTS = {"elfi": "elfi==0.8.8", "pyabc": "pyabc"}


def interpreter(name):
    if name not in REQUIREMENTS:
        return {"scipy": sys.executable, "R": "Rscript"}[name]
    folder = Path(__file__).parent / ".peers" / name
    if not folder.exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", REQUIREMENTS[name]], check=True)
    return folder / "bin/python"


def peer(name, script, *arguments, repeats=3):
    """The quickest of a few runs, on one BLAS thread so that idle threads do not count against it."""
    command = [interpreter(name), Path(sys.argv[1], script), *map(str, arguments)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    runs = (
        subprocess.run(command, env=environment, capture_output=True, text=True, check=True) for _ in range(repeats)
    )
    return min((json.loads(run.stdout.splitlines()[-1]) for run in runs), key=lambda run: run["wall_s"])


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
    yield row("socks, 10^6", "ELFI", peer("elfi", "socks_elfi.py", 1e6), own)
    slow = peer("pyabc", "socks_pyabc.py", 2000, repeats=1)
    yield row("socks, 10^6 (theirs scaled up)", "pyABC", slow["wall_s"] * 1e6 / slow["n_sim"], own)
    yield row("exact sock posterior", "50 ms", 0.05, ours(socks.exact_posterior))


def twisted_rejection():
    for mode, adjust in (("plain", None), ("adjust", "linear")):

        def work(adjust=adjust):
            table = ab.simulate(twisted_normal.model(100), 1e6, seed=1)
            ab.rejection(table, twisted_normal.observed(100), adjust=adjust, scale=None)

        yield row(
            f"twisted normal, p = 100, {mode}", "ELFI", peer("elfi", "twisted_elfi.py", 100, 1e6, mode), ours(work)
        )
    if (
        shutil.which("Rscript")
        and not subprocess.run(["Rscript", "-e", "library(abc)"], capture_output=True).returncode
    ):
        theirs = peer("R", "twisted_abc.R", 10, 1e6, "loclinear")
    else:
        theirs = np.nan
    table = ab.simulate(twisted_normal.model(10), 1e6, seed=1)
    own = ours(lambda: ab.rejection(table.take(slice(None)), twisted_normal.observed(10), adjust="linear"))
    yield row("linear adjustment of a table, p = 10", "R abc", theirs, own)


def density():
    draws, x = np.random.default_rng(1).standard_normal(10_000), np.linspace(-5, 5, 100_000)
    own = ours(lambda: ab.EmpiricalDensity(draws).pdf(x), 5)
    yield row(
        "density of 10^4 draws at 10^5 points", "gaussian_kde", peer("scipy", "kde_scipy.py", 1e4, 1e5, repeats=1), own
    )


def copula():
    for p in (10, 250):
        theirs = peer("elfi", "copula_elfi.py", p, 1e6, "pool", 12, repeats=1)["extrapolated_cpu_s"]
        table = ab.simulate(twisted_normal.model(p), 1e6, seed=1)
        own = ours(lambda table=table, p=p: ab.copula_abc(table, twisted_normal.observed(p)), 2)
        yield row(f"copula ABC, p = {p} (theirs from 12 samplers)", "ELFI", theirs, own, "cpu_s") | {
            "note": f"{own['wall_s']:.1f} s wall"
        }


def moment_error(mean1, mean2, sd1, sd2, corr, **_):
    """KL between normals with the exact and the estimated moments of the first pair."""
    points, weights = twisted_normal.ExactPosterior([10, 0]).quadrature()
    exact, gap = np.cov(points.T, aweights=weights, ddof=0), weights @ points - [mean1, mean2]
    precision = np.linalg.inv(np.array([[1, corr], [corr, 1]]) * np.outer([sd1, sd2], [sd1, sd2]))
    return (np.trace(precision @ exact) - 2 + gap @ precision @ gap - np.log(np.linalg.det(precision @ exact))) / 2


def posterior_error(post):
    found = post.summary().iloc[:2]
    return moment_error(*found["mean"], *found["sd"], post.corr().iloc[0, 1])


def sequential():
    for p in (2, 10):
        model, y = twisted_normal.model(p), twisted_normal.observed(p)
        bare = ours(lambda model=model: ab.simulate(model, 1e6, seed=1))
        own = ours(lambda model=model, y=y: ab.sequential_abc(model, y, 1e6, seed=1), 2)
        for name, script in (("elfi", "smc_elfi.py"), ("pyabc", "smc_pyabc.py")):
            theirs = peer(name, script, p, 1000, 10, repeats=1)
            error = posterior_error(ab.sequential_abc(model, y, theirs["n_sim"] // 5, seed=1))
            note = {"note": f"{theirs['n_sim']:,} simulations against a fifth"}
            yield (row(f"sequential error, p = {p}", name, moment_error(**theirs["result"]), error, "nats") | note)
            quick = partial(ab.sequential_abc, model, y, 10_000, seed=1)
            note = {"note": f"10,000 simulations, with an error of {posterior_error(quick()):.2g} nats"}
            yield row(f"sequential run, p = {p}", name, theirs, ours(quick)) | note
            note = {"note": f"{own['wall_s'] - bare['wall_s']:.1f} wall"}
            yield (
                row(
                    f"sequential overhead, p = {p}",
                    name,
                    theirs["overhead_us_per_sim"],
                    own["cpu_s"] - bare["cpu_s"],
                    "cpu_us",
                )
                | note
            )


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
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for job in (sock_problem, twisted_rejection, density, copula, sequential, reading, overheads):
        if len(sys.argv) == 2 or job.__name__ in sys.argv:
            print(pd.DataFrame(job()).to_string(index=False, float_format="{:.3g}".format), "\n", flush=True)

"""Sequential ABC on the SBI benchmark, with one set of defaults for every task.

    python benchmarks/sbi.py fit DATA OUT      time each run, and save 10,000 draws
    python benchmarks/sbi.py score DATA OUT    the classifier two-sample test; needs scikit-learn
    python benchmarks/sbi.py coverage TASK     90% intervals over 200 simulated observations

DATA holds <task>/<number>/observation.csv and reference_posterior_samples.csv.bz2, from sbi-benchmark/sbibm.
Fitting and scoring skip what OUT already holds.
"""

import time
import warnings
from pathlib import Path

import click
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sbi_tasks import TASKS

import abcopula as ab

FOLDER = click.Path(file_okay=False, path_type=Path)


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.argument("data", type=FOLDER)
@click.argument("out", type=FOLDER)
def fit(data, out):
    out.mkdir(parents=True, exist_ok=True)
    for budget in (100_000, 10_000):
        for task, (model, *_) in TASKS.items():
            for case in sorted((data / task).iterdir()):
                target = out / f"{budget}-{case.name}-{task}.npz"
                if not target.exists():
                    observed, began = pd.read_csv(case / "observation.csv").to_numpy()[0], time.perf_counter()
                    post = ab.sequential_abc(model, observed, budget, seed=1)
                    np.savez(target, draws=post.sample(10_000, seed=1), seconds=time.perf_counter() - began)


def c2st(draws, reference):
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.neural_network import MLPClassifier

    x = ((np.vstack([reference, draws]) - reference.mean(axis=0)) / reference.std(axis=0, ddof=1)).astype(np.float32)
    labels = np.repeat([0, 1], [len(reference), len(draws)])
    classifier = MLPClassifier((10 * x.shape[1],) * 2, max_iter=10_000, random_state=1)
    return cross_val_score(classifier, x, labels, cv=KFold(5, shuffle=True, random_state=1)).mean()


def scored(data, path):
    budget, case, task = path.stem.split("-")
    saved, kept = np.load(path), path.with_suffix(".c2st")
    if not kept.exists():
        reference = pd.read_csv(data / task / case / "reference_posterior_samples.csv.bz2").to_numpy()
        kept.write_text(str(c2st(saved["draws"], reference)))
    return {"budget": int(budget), "task": task, "c2st": float(kept.read_text()), "seconds": float(saved["seconds"])}


@main.command()
@click.argument("data", type=FOLDER)
@click.argument("out", type=FOLDER)
@click.option("--jobs", default=-1)
def score(data, out, jobs):
    runs = pd.DataFrame(Parallel(jobs)(delayed(scored)(data, path) for path in sorted(out.glob("*.npz"), reverse=True)))
    table = runs.groupby(["budget", "task"]).agg(
        c2st=("c2st", "mean"), worst=("c2st", "max"), slowest=("seconds", "max")
    )
    table[["best ABC", "best neural"]] = [TASKS[task][1:] for _, task in table.index]
    print(table.round(3).to_string())


@main.command()
@click.argument("task", type=click.Choice(list(TASKS)))
@click.option("--budget", default=10_000)
@click.option("--jobs", default=-1)
def coverage(task, budget, jobs):
    model = TASKS[task][0]
    table = ab.simulate(model, 200, seed=0)

    def covered(row):
        with warnings.catch_warnings(action="ignore"):
            interval = ab.sequential_abc(model, table.stats[row], budget, seed=row).interval(0.9)
        return (interval["lower"] <= table.theta[row]) & (table.theta[row] <= interval["upper"])

    print(task, budget, pd.DataFrame(Parallel(jobs)(map(delayed(covered), range(len(table))))).mean().to_dict())


if __name__ == "__main__":
    main()

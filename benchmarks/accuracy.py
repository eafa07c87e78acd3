"""The error of copula ABC, with nothing given, on models whose posteriors are known.

Run: python benchmarks/accuracy.py [twisted] [seeds] [linear] [skewed] [decoys]
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import abcopula as ab
from abcopula.examples import twisted_normal
from abcopula.examples.linear_gaussian import LinearGaussian


def twisted_row(p, b=0.1, head=(10, 0), n=1e6, seed=1):
    y = np.r_[head, np.zeros(p - 2)]
    density = ab.copula_abc(ab.simulate(twisted_normal.model(p, b), n, seed=seed), y).density
    exact = twisted_normal.ExactPosterior(y, b)
    draws = exact.rvs(20_000, seed)
    best = ab.MetaGaussian(
        ab.rank_correlation(exact.rvs(10**6, 0)[:, :2]) if p < 20 else np.eye(2), [exact.margin(0), exact.margin(1)]
    )
    return {
        "p": p,
        "b": b,
        "observed": head,
        "n": int(n),
        "pair KL": exact.pair_divergence(density.marginal([0, 1])),
        "floor": exact.pair_divergence(best) if p < 20 else np.nan,
        "whole KL": np.mean(exact.logpdf(draws) - density.logpdf(draws)),
    }


def twisted():
    yield from (twisted_row(p) for p in (2, 10, 50, 250))
    yield from (twisted_row(10, b) for b in (0, 0.003, 0.01, 0.03, 0.3))
    yield from (twisted_row(10, head=head) for head in ((-15, 12), (5, -7), (0, -10), (20, 30)))
    yield from (twisted_row(10, n=n) for n in (5000, 1e5, 1e7))


def seeds():
    """The spread of the first pair's error, which does not depend on p."""
    exact = twisted_normal.ExactPosterior([10, 0])
    tables = [ab.simulate(twisted_normal.model(), 1e6, seed=seed) for seed in range(20)]
    for name, options in {
        "defaults": {},
        "subsets given, 1% kept": {"informative": twisted_normal.informative(), "quantile": 0.01},
    }.items():
        errors = [exact.pair_divergence(ab.copula_abc(table, [10, 0], **options).density) for table in tables]
        yield {"settings": name, "mean KL": np.mean(errors), "worst of 20": max(errors)}


def linear():
    rng = np.random.default_rng(1)
    lags = np.abs(np.subtract.outer(np.arange(30), np.arange(30)))
    cases = {
        "dense 20 x 60": (LinearGaussian(rng.normal(size=(60, 20))), [3e5, 5000]),
        "dense and weak 20 x 60": (LinearGaussian(rng.normal(size=(60, 20)) / 6), [3e5, 5000]),
        "2 x 400, each faint": (LinearGaussian(rng.normal(size=(400, 2)) / 20), [1e5, 5000]),
        "chain of 30": (LinearGaussian(np.eye(30), 0.8**lags), [3e5, 5000]),
        "6 blocks of 5": (LinearGaussian(np.eye(30), np.kron(np.eye(6), 0.7 + 0.3 * np.eye(5))), [3e5]),
        "30 weakly linked": (LinearGaussian(np.eye(30) / 3, 0.05 + 0.95 * np.eye(30)), [3e5]),
    }
    for name, (case, sizes) in cases.items():
        y = case.simulate(case.rvs(1, rng), rng)[0]
        exact = case.exact_posterior(y)
        sd, draws = np.sqrt(np.diag(exact.cov)), exact.rvs(20_000, rng)
        for n in sizes:
            post = ab.copula_abc(ab.simulate(case.model(), n, seed=1), y)
            found = post.summary()
            yield {
                "model": name,
                "n": int(n),
                "worst mean, in sd": np.abs((found["mean"] - exact.mean) / sd).max(),
                "least sd ratio": (found["sd"] / sd).min(),
                "greatest": (found["sd"] / sd).max(),
                "worst correlation": np.abs(post.density.corr - exact.cov / np.outer(sd, sd)).max(),
                "whole KL": np.mean(exact.logpdf(draws) - post.density.logpdf(draws)),
                "summaries": np.mean([len(subset) for subset in post.informative.values()]),
            }


def skewed():
    def simulator(theta, rng):
        rate, share, variance, location = theta.T
        return {
            "count": rng.poisson(5 * rate),
            "heads": rng.binomial(20, share),
            "squares": variance * rng.chisquare(6, len(theta)),
            "reading": rng.normal(location, 0.3),
        }

    prior = {
        "rate": stats.gamma(1.5),
        "share": stats.uniform(),
        "variance": stats.invgamma(2),
        "location": stats.uniform(),
    }
    exact = [
        stats.gamma(2.5, scale=1 / 6),
        stats.beta(21, 1),
        stats.invgamma(5, scale=11),
        stats.truncnorm(0, 1 / 0.3, 0, 0.3),
    ]
    levels = (np.arange(20_000) + 0.5) / 20_000
    for n in (5000, 1e5, 1e6):
        table = ab.simulate(ab.Model(prior, simulator), n, seed=1)
        margins = ab.copula_abc(table, [1, 20, 20, 0]).density.marginals
        errors = [np.mean(a.logpdf(a.ppf(levels)) - b.logpdf(a.ppf(levels))) for a, b in zip(exact, margins)]
        yield {"n": int(n)} | {f"KL of {name}": error for name, error in zip(prior, errors)}


def decoys():
    table, rng = ab.simulate(twisted_normal.model(4), 1e6, seed=1), np.random.default_rng(1)
    summaries = table.summaries.assign(
        copy=lambda s: 1000 * s["s1"] + 5, noisy=lambda s: s["s3"] + rng.normal(size=len(s))
    )
    for j in range(20):
        summaries[f"cauchy{j}"] = rng.standard_cauchy(len(table))
    y = np.r_[10, 0, 0, 0, 10_005, 0, np.zeros(20)]
    post = ab.copula_abc(ab.Table(table.parameters, summaries), y)
    error = twisted_normal.ExactPosterior(y[:2]).pair_divergence(post.density.marginal([0, 1]))
    yield {"pair KL": error, "chosen": post.informative}


if __name__ == "__main__":
    for study in (twisted, seeds, linear, skewed, decoys):
        if len(sys.argv) == 1 or study.__name__ in sys.argv:
            print(pd.DataFrame(study()).to_string(index=False, float_format="{:.3g}".format), "\n", flush=True)

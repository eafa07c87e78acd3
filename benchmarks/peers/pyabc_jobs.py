"""The shared jobs in pyABC, on one core."""

import logging
from tempfile import TemporaryDirectory

import numpy as np
import pyabc
from report import SOCK_CHANCE, SOCK_SHAPE, bend, first_pair, main, observation, timed, twisted_draws

rng = np.random.default_rng(1)


def run(simulator, prior, observed, n_particles, n_rounds, **options):
    """The weighted draws, and the times and number of simulations."""
    distance, sampler = pyabc.PNormDistance(p=2), pyabc.SingleCoreSampler()
    abc = pyabc.ABCSMC(simulator, prior, distance, n_particles, sampler=sampler, **options)
    with TemporaryDirectory() as folder:
        abc.new(f"sqlite:///{folder}/history.db", observed)
        history, times = timed(lambda: abc.run(max_nr_populations=n_rounds))
        return *history.get_distribution(), times | {"n": int(history.total_nr_simulations)}


def pick_socks(theta):
    total = int(theta["total"])
    paired, picked = 2 * round(theta["share"] * (total // 2)), rng.permutation(total)[:11].tolist()
    matched = sum(sock < paired and sock % 2 == 0 and sock + 1 in picked for sock in picked)
    return {"unique": len(picked) - 2 * matched, "pairs": matched}


def socks(n_accepted):
    prior = pyabc.Distribution(total=pyabc.RV("nbinom", SOCK_SHAPE, SOCK_CHANCE), share=pyabc.RV("beta", 14, 2))
    return run(pick_socks, prior, {"unique": 11, "pairs": 0}, n_accepted, 1, eps=pyabc.ConstantEpsilon(0))[2]


def smc(p, n_particles, n_rounds):
    names = [f"theta{i}" for i in range(p)]

    class Twisted(pyabc.DistributionBase):
        def rvs(self):
            return pyabc.Parameter(dict(zip(names, twisted_draws(1, p, rng)[0])))

        def pdf(self, theta):
            first, second, *rest = (theta[name] for name in names)
            z = np.array([first / 10, second - bend(first), *rest])
            return np.exp(-(z @ z + p * np.log(2 * np.pi)) / 2) / 10

    def simulator(theta):
        return {"data": rng.standard_normal(p) + [theta[name] for name in names]}

    draws, weights, found = run(simulator, Twisted(), {"data": observation(p)}, n_particles, n_rounds)
    theta = Twisted().rvs()
    bare = timed(lambda: all(simulator(theta) for _ in range(found["n"])))[1]
    return found | first_pair(draws["theta0"], draws["theta1"], weights) | {"simulator_cpu_s": bare["cpu_s"]}


logging.disable(logging.INFO)
np.random.seed(1)  # noqa: NPY002  (pyABC draws from NumPy's global state)
main(socks, smc)

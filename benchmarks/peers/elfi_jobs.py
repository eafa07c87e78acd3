"""The shared jobs in ELFI, vectorised and without progress bars."""

from functools import partial
from itertools import combinations, islice

import elfi
import numpy as np
from report import SOCK_CHANCE, SOCK_SHAPE, bend, first_pair, main, observation, timed, twisted_draws
from scipy import stats


def pick_socks(total, share, batch_size, random_state):
    paired, waiting, matched = 2 * np.rint(share * (total // 2)), np.zeros(batch_size), np.zeros(batch_size)
    for taken in range(11):
        sock = random_state.random_sample(batch_size) * np.maximum(total - taken, 0)
        completes = sock < waiting
        opens = (sock < waiting + paired) ^ completes
        matched += completes
        waiting += opens
        waiting -= completes
        paired -= 2 * opens
    return np.column_stack([np.minimum(total, 11) - 2 * matched, matched])


def socks(n):
    priors = elfi.Prior("nbinom", SOCK_SHAPE, SOCK_CHANCE, name="total"), elfi.Prior("beta", 14, 2, name="share")
    data = elfi.Simulator(pick_socks, *priors, observed=np.array([[11, 0]]), name="data")
    sampler = elfi.Rejection(elfi.Distance("euclidean", data, name="distance"), batch_size=100_000, seed=1)
    # A quarter of the rows is sure to hold every exact match.
    return timed(lambda: sampler.sample(n // 4, n_sim=n, bar=False))[1]


def add_noise(*columns, batch_size, random_state):
    theta = columns[0] if len(columns) == 1 else np.column_stack(columns)
    return theta + random_state.standard_normal(theta.shape)


def one_node(p):
    """The twisted normal with a vector parameter, which is ELFI's quickest form."""

    class Twisted(elfi.Distribution):
        @staticmethod
        def rvs(size, random_state):
            return twisted_draws(np.prod(size), p, random_state)

    return elfi.Simulator(add_noise, elfi.Prior(Twisted, name="theta"), observed=observation(p)[None], name="data")


class Bent(elfi.Distribution):
    @staticmethod
    def rvs(first, size, random_state):
        return bend(first) + random_state.standard_normal(size)

    @staticmethod
    def logpdf(second, first):
        return -((second - bend(first)) ** 2 + np.log(2 * np.pi)) / 2

    @staticmethod
    def pdf(second, first):
        return np.exp(Bent.logpdf(second, first))


def many_nodes(p):
    """The same with a node for each parameter, which its adjustment and SMC need."""
    first = elfi.Prior("norm", 0, 10, name="theta0")
    rest = [elfi.Prior(Bent, first, name="theta1"), *(elfi.Prior("norm", name=f"theta{i}") for i in range(2, p))]
    return elfi.Simulator(add_noise, first, *rest, observed=observation(p)[None], name="data")


def columns(data, which):
    return data[:, which]


def keep_one_percent(summary, n, **options):
    distance = elfi.Distance("euclidean", summary, name="distance")
    return elfi.Rejection(distance, batch_size=10_000, seed=1, **options).sample(n // 100, n_sim=n, bar=False)


def rejection(p, n):
    return timed(partial(keep_one_percent, one_node(p), n))[1]


def adjusted(p, n):
    data = many_nodes(p)
    names = [elfi.Summary(partial(columns, which=j), data, name=f"s{j}").name for j in range(p)]
    return timed(lambda: elfi.adjust_posterior(keep_one_percent(data, n, output_names=names), data.model, names))[1]


def copula(p, n, n_timed):
    """A sampler for each margin and pair on pooled simulations, with the subsets given. A few are timed."""
    model, pool = one_node(p).model, elfi.OutputPool(["theta", "data"])

    def sample(pair):
        subset = sorted({*pair, *((0, 1) if min(pair) < 2 else ())})
        summary = elfi.Summary(partial(columns, which=subset), model.copy()["data"], name="subset")
        draws = keep_one_percent(summary, n, pool=pool).outputs["theta"][:, list(pair)]
        return np.corrcoef(stats.norm.ppf(stats.rankdata(draws, axis=0) / (len(draws) + 1)).T)

    sample((0, 1))  # fills the pool, which is not timed for either side
    each = [timed(partial(sample, pair))[1]["cpu_s"] for pair in islice(combinations(range(p)[::-1], 2), n_timed)]
    return {"cpu_s": np.median(each) * p * (p + 1) / 2}


def smc(p, n_particles, n_rounds):
    sampler = elfi.SMC(elfi.Distance("euclidean", many_nodes(p), name="distance"), batch_size=2000, seed=1)
    found, times = timed(lambda: sampler.sample(n_particles, quantiles=[0.5] * n_rounds, bar=False))
    batch = partial(add_noise, *np.zeros((p, 2000)), batch_size=2000, random_state=np.random.RandomState(1))
    bare = timed(lambda: [batch()[0, 0] for _ in range(found.n_sim // 2000)])[1]
    moments = first_pair(found.samples["theta0"], found.samples["theta1"], found.weights)
    return times | moments | {"n": found.n_sim, "simulator_cpu_s": bare["cpu_s"]}


main(socks, rejection, adjusted, copula, smc)

"""Eight tasks of the SBI benchmark (Lueckmann, Boelts, Greenberg, Gonçalves and Macke, 2021), as models."""

import numpy as np
from scipy import stats
from scipy.special import expit

import abcopula as ab
from abcopula.examples import epidemic, two_moons


def independent(distributions, simulator):
    return ab.Model({f"theta{i}": d for i, d in enumerate(distributions, 1)}, simulator, thread_safe=True)


def add_noise(theta, rng):
    return rng.normal(theta, 0.1**0.5)


def bernoulli_glm():
    stimulus = np.random.RandomState(42).randn(100)
    design = np.column_stack([np.ones(100), *(np.r_[np.zeros(lag), stimulus[: 100 - lag]] for lag in range(9))])
    difference = np.eye(9) - np.eye(9, k=-1)
    smoother = difference @ difference + np.diag(np.sqrt(np.arange(9) / 9))
    precision = np.diag([0.5] + [0] * 9)
    precision[1:, 1:] = smoother.T @ smoother
    prior = ab.JointPrior([f"theta{i}" for i in range(1, 11)], stats.multivariate_normal(cov=np.linalg.inv(precision)))
    return ab.Model(
        prior, lambda theta, rng: (rng.random((len(theta), 100)) < expit(theta @ design.T)) @ design, thread_safe=True
    )


def lotka_volterra(theta, rng):
    a, b, c, d = theta.T

    def rates(logs):
        prey, predators = np.exp(np.minimum(logs, 20))
        return np.array([a - b * predators, d * prey - c])

    logs = epidemic.runge_kutta(rates, np.log([[30], [1]]).repeat(len(theta), axis=1), 2.1, 10, 42)
    counts = np.exp(np.clip(logs, np.log(1e-10), np.log(1e4))).transpose(2, 1, 0).reshape(len(theta), 20)
    return counts * rng.lognormal(0, 0.1, counts.shape)


def gaussian_mixture(theta, rng):
    return rng.normal(theta, rng.choice([1, 0.1], (len(theta), 1)))


def slcp(theta, rng):
    t1, t2, t3, t4, t5 = theta.T[:, :, None]
    u, v = rng.standard_normal((2, len(theta), 4))
    points = [t1 + t3**2 * u, t2 + t4**2 * (np.tanh(t5) * u + v / np.cosh(t5))]
    return np.stack(points, axis=-1).reshape(len(theta), 8)


# Each with the published C2ST of the best ABC method and of the best neural one, at 100,000 simulations.
TASKS = {
    "gaussian_linear": (independent([stats.norm(0, 0.1**0.5)] * 10, add_noise), 0.539, 0.506),
    "gaussian_linear_uniform": (independent([stats.uniform(-1, 2)] * 10, add_noise), 0.541, 0.506),
    "bernoulli_glm": (bernoulli_glm(), 0.770, 0.522),
    "sir": (epidemic.model(), 0.590, 0.547),
    "lotka_volterra": (
        independent([stats.lognorm(0.5, scale=np.exp(m)) for m in (-0.125, -3) * 2], lotka_volterra),
        0.954,
        0.695,
    ),
    "gaussian_mixture": (independent([stats.uniform(-10, 20)] * 2, gaussian_mixture), 0.673, 0.531),
    "two_moons": (two_moons.model(), 0.663, 0.530),
    "slcp": (independent([stats.uniform(-3, 6)] * 5, slcp), 0.912, 0.578),
}

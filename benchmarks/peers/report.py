"""What the peers' jobs share. Each script takes a job's name and its numbers, and prints a line of JSON."""

import json
import sys
import time

import numpy as np

TWIST = 0.1
SOCK_SHAPE, SOCK_CHANCE = 30**2 / (15**2 - 30), 30 / 15**2


def timed(work):
    """The result of `work()`, and its wall and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = work()
    return result, {"wall_s": time.perf_counter() - wall, "cpu_s": time.process_time() - cpu}


def bend(first):
    return TWIST * (first**2 - 100)


def twisted_draws(n, p, rng):
    theta = rng.standard_normal((n, p))
    theta[:, 0] *= 10
    theta[:, 1] += bend(theta[:, 0])
    return theta


def observation(p):
    return 10 * np.eye(p)[0]


def first_pair(first, second, weights):
    """The weighted mean and covariance of the first two parameters."""
    draws = np.array([first, second])
    mean, covariance = np.average(draws, axis=1, weights=weights), np.cov(draws, aweights=weights, ddof=0)
    return {"mean": mean.tolist(), "covariance": covariance.tolist()}


def main(*jobs):
    job = next(job for job in jobs if job.__name__ == sys.argv[1])
    print(json.dumps(job(*(int(float(word)) for word in sys.argv[2:]))))

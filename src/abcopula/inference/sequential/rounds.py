"""The rounds of sequential ABC.

After each round, every simulation so far is weighted to look like a draw from the latest proposal.
A model fitted to them gives draws at the observation *under that proposal*, and weighting those by
prior over proposal gives the posterior. Correcting after the adjustment, as Chen and Gutmann's
"Adaptive Gaussian Copula ABC" does, keeps the weights even in many dimensions.
"""

import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from abcopula.inference import neighbours
from abcopula.inference.sequential.estimate import ENOUGH_MATCHES, Estimate, as_good_as_exact, estimates
from abcopula.inference.sequential.history import History, Proposal, Proposed, propose
from abcopula.inference.sequential.mixture import fit_mixture, fit_normal, log_sum
from abcopula.inference.sequential.spaces import ParameterSpace, SummaryScale, useful_summaries
from abcopula.posterior import Posterior
from abcopula.simulation.batches import Run
from abcopula.simulation.model import Model, Summaries
from abcopula.simulation.simulate import checked_model, seed_for, simulate_rows
from abcopula.support.arrays import Array, centre_and_spread, effective_size, has_few_values, resampled, thinned
from abcopula.support.atomic import PathLike
from abcopula.support.checks import count, fits_in_memory, number, positive, warn
from abcopula.support.progress import progress
from abcopula.support.threads import serial_blas
from abcopula.table import Table, match_observed, named, report_failures

MOST_PARAMETERS = 200
_SHARES = np.array([0.05, 0.1, 0.17, 0.28, 0.5, 1])  # of the budget, spent by the end of each round
_MOST_ROUNDS = 20
_PRIOR_REACH = 20  # nats by which a proposal may be less likely than both the posterior's and the prior's draws
_GREATEST_CONFLICT = 1000  # nats, or 45 sds of a normal prior; a posterior farther out is a failed fit
_POINTS_IN_A_CELL = 16
_TRACED = 500  # draws kept from each round


class _Belief(NamedTuple):
    """The posterior after a round."""

    theta: Array
    points: Array
    weights: Array
    model: str


def sequential_abc(
    model: Model,
    observed: Any,
    budget: int = 100_000,
    seed: int | None = None,
    *,
    tolerance: float | None = None,
    time_limit: float | None = None,
    n_jobs: int | None = None,
    store: PathLike | None = None,
) -> Posterior:
    """The posterior from at most `budget` simulations, spent in rounds that close in on it.

    Parameters
    ----------
    observed
        As for `rejection`.
    tolerance
        Stop once the nearest simulations (1% of the budget, from 50 to 1,000) are all within this
        distance, in units of each summary's MAD under the prior.
    time_limit
        Seconds of simulation and fitting after which no more is simulated. The last fit follows.
    n_jobs, store
        As for `simulate`. Each round has a subfolder of `store`, and the same call resumes.

    `reports["rounds"]` has each round's tolerance, acceptance and effective size, and
    `reports["trace"]` has some draws from the posterior after each round.

    Examples
    --------
    >>> from abcopula.examples import twisted_normal
    >>> post = sequential_abc(twisted_normal.model(), [10, 0], budget=20_000, seed=1)
    >>> post.summary()["sd"].round(1).tolist()
    [0.6, 0.9]
    """
    names = checked_model(model).names
    if len(names) > MOST_PARAMETERS:
        raise ValueError(f"sequential ABC takes at most {MOST_PARAMETERS} parameters, not {len(names)}; use copula_abc")
    budget = count(budget, "budget", max(200, 20 * len(names)), 10**8)
    goal = -1 if tolerance is None else number(tolerance, "tolerance", 0)
    deadline = np.inf if time_limit is None else time.monotonic() + positive(time_limit, "time_limit")
    if time_limit is not None and store is not None:
        raise ValueError("a run with a time limit cannot be repeated, so it cannot resume; drop time_limit or store")
    seed = seed_for(seed, None if store is None else Path(store, "round-1"))
    rng = np.random.default_rng([seed, 1])
    state = _State(model, observed, budget, rng)

    with progress(budget, "sequential ABC") as advance:
        for turn in range(1, _MOST_ROUNDS + 1):
            # Under a time limit, the rounds are planned afresh for as many simulations as still fit.
            reach = min(budget, state.n_simulated + state.affordable(deadline - time.monotonic()))
            end = next((end for end in _round_ends(reach, len(names)) if end >= state.n_simulated + 200), reach)
            n = max(end - state.n_simulated, 1)
            with serial_blas():
                batch = propose(state.space, state.proposal, n, rng)
            folder, started = None if store is None else Path(store, f"round-{turn}"), time.monotonic()
            _, stats, summary_names = simulate_rows(Run(model, seed, 1 + turn, batch.theta), n, n_jobs, folder)
            state.seconds_each = (time.monotonic() - started) / n
            with serial_blas():
                reached = state.record(batch, Summaries(stats, summary_names))
                late = (
                    state.affordable(deadline - time.monotonic()) < max(state.n_simulated // 4, 200)
                    or turn == _MOST_ROUNDS
                )
                stop = "tolerance" if reached <= goal else "budget" if end == budget else "time limit" if late else ""
                state.update(final=bool(stop))
            advance(n)
            if stop:
                break
    return state.posterior({"seed": seed, "budget": budget, "stopped_by": stop})


def _round_ends(budget: int, p: int) -> list[int]:
    """Cumulative numbers of simulations. Rounds too small to learn from are merged."""
    ends, least = [0], max(200, 30 * p)
    planned = (_SHARES * budget).astype(int).tolist()
    # Draws from the prior teach least, so a large budget spends no more on them than a moderate one.
    for end in [min(planned[0], max(5000, least)), *planned[1:]]:
        if end == budget or min(end - ends[-1], budget - end) >= least:
            ends.append(end)
    return ends[1:]


class _State:
    """What is known between rounds."""

    def __init__(self, model: Model, observed: Any, budget: int, rng: np.random.Generator) -> None:
        self.model, self.observed, self.budget, self.rng = model, observed, budget, rng
        self.space = ParameterSpace(model.prior, rng)
        self.proposal: Proposal | None = None
        self.n_simulated, self.seconds_each = 0, 0.0
        self.rounds: list[dict[str, Any]] = []
        self.trace: list[Array] = []

    def affordable(self, seconds: float) -> int:
        """How many more simulations fit in the time left. The first few measure their speed."""
        if seconds == np.inf:
            return 2 * self.budget
        return int(max(seconds, 0) / self.seconds_each) if self.seconds_each else 200

    def record(self, batch: Proposed, summaries: Summaries) -> float:
        """Add a round's simulations, and return the tolerance that has been reached."""
        if not self.rounds:
            self.names, self.target = summaries.names, match_observed(self.observed, summaries.names)
            widths = len(self.model.names), self.space.size, len(self.names)
            fits_in_memory(16 * self.budget * sum(widths), f"a budget of {self.budget:,}", "Lower it.")
            self.history, self.squared, self.factors = History(self.budget, *widths), np.empty(0), None
        before = self.history.n
        self.history.add(batch, summaries.in_order(self.names))
        self.n_simulated, stats = self.history.n_simulated, self.history.stats
        if self.factors is None and len(stats) >= 20:
            self.factors = neighbours.reciprocal(np.array([centre_and_spread(x)[1] for x in stats.T]))
        cut = np.inf
        if self.factors is not None:
            fresh = neighbours.squared_distances(list(stats[len(self.squared) :].T), self.target, self.factors)
            self.squared = np.r_[self.squared, fresh]
            cut = neighbours.nearest(
                self.squared, min(int(np.clip(self.budget // 100, 50, 1000)), len(stats))
            ).squared.max()
        acceptance = np.count_nonzero(self.squared[before:] <= cut) / len(batch.theta)
        self.rounds.append(
            {"simulations": len(batch.theta), "tolerance": float(np.sqrt(cut)), "acceptance": acceptance}
        )
        return float(np.sqrt(cut))

    def update(self, final: bool) -> None:
        """Estimate the posterior from everything so far, and widen it into the next proposal."""
        history, rng = self.history, self.rng
        if history.n < max(50, 4 * self.space.size):
            if final:
                report_failures(self.n_simulated, history.n)
                raise ValueError(f"only {history.n} of {self.n_simulated:,} simulations succeeded; raise the budget")
            self.rounds[-1] |= {"effective size": 0.0, "model": "none"}
            return
        self.belief = belief = self._exact_matches(final) or self._fitted(final)
        self.rounds[-1] |= {"effective size": effective_size(belief.weights), "model": belief.model}
        picks = resampled(belief.weights, 3000, rng)
        self.trace.append(np.column_stack([np.full(_TRACED, len(self.rounds)), belief.theta[picks[:_TRACED]]]))
        if final or effective_size(belief.weights) < 10 * self.space.size:
            return
        overall = fit_normal(belief.points[picks]).widened()
        mixture = fit_mixture(belief.points[picks]) if belief.model != "meta-Gaussian" else None
        # A share of one broad normal lets a mode that the mixture missed come back.
        blend = overall if mixture is None or len(mixture.shares) == 1 else mixture.widened().blended(overall, 0.15)
        # A normal's tail in logarithms reaches values that the prior all but excludes, and that break simulators.
        typical = np.median(self.space.parameters(belief.points[picks])[1])
        least = self.space.least_log_prior
        self.proposal = Proposal(blend, np.clip(typical, least - _GREATEST_CONFLICT, least) - _PRIOR_REACH)

    def _exact_matches(self, final: bool) -> _Belief | None:
        """Discrete data may be matched so often that no approximation is needed."""
        rows = np.flatnonzero(self.squared == 0)
        if len(rows) == 0:
            return None
        weights = self.history.weights(None, rows)
        if effective_size(weights) < (ENOUGH_MATCHES if final else 100 * self.space.size) and self.factors.any():  # type: ignore[union-attr]
            return None
        return _Belief(self.history.theta[rows], self.history.points[rows], weights, "exact matches")

    def _fitted(self, final: bool) -> _Belief:
        history, rng = self.history, self.rng
        # A very long run needs only a sample of its rows to steer by, and a larger one at the end.
        rows = thinned(history.n, 200_000 if final else 30_000)
        weights = history.weights(self.proposal, rows)
        rows, weights = rows[weights > 1e-3], weights[weights > 1e-3]
        sample = rows[resampled(weights, 4000, rng)]
        columns = useful_summaries(history.points, history.stats, np.unique(sample), self.target)
        scale = SummaryScale(history.stats[np.ix_(sample, columns)], self.target[columns])
        gaps = scale.gaps(history.stats[np.ix_(rows, columns)])
        if final and self.space.integer.any():  # a smooth fit would blur the steps between integers
            to_prior = history.weights(None, rows)
            if (near := as_good_as_exact(history.points[rows], gaps, to_prior)) is not None:
                return _Belief(history.theta[rows[near]], history.points[rows[near]], to_prior[near], "near matches")
        n_draws = 150_000 if final else 10_000
        stepped = any(has_few_values(x[:1000]) for x in history.theta[sample].T[self.space.integer & self.space.varies])
        # Separate bumps, where whole cells would touch, keep a fitted mixture from leaking between values.
        points = self.space.points(history.theta[rows], rng, centred=True) if stepped else history.points[rows]
        for found in estimates(points, gaps, weights, 1 if final else 0.05, n_draws, rng, stepped):
            belief = self._corrected(found, stepped)
            if effective_size(belief.weights) > 0.02 * n_draws:  # otherwise the fit's tails are wrong
                break
        return belief

    def _corrected(self, found: Estimate, stepped: bool) -> _Belief:
        """Draws under the proposal, weighted to be draws under the prior."""
        theta, log_prior = self.space.parameters(found.points)
        allowed = log_prior > -np.inf
        if not allowed.any():
            raise ValueError("the observation calls for parameters that the prior rules out; check the model")
        theta, points, logs = theta[allowed], found.points[allowed], log_prior[allowed]
        points = self.space.points(theta, self.rng) if stepped else points
        if self.proposal is None:
            logs = np.zeros(len(logs))
        elif stepped:
            logs = -log_sum(np.array([self._log_excess(self.proposal, theta) for _ in range(_POINTS_IN_A_CELL)]))
        else:
            proposed = self.proposal.mixture.logpdf(points)
            logs, stray = logs - proposed, proposed < self.history.sparsest(self.proposal)
            # A few draws where nothing was simulated are the fit's errors. Many mean that the rounds must move on.
            logs[stray & (stray.mean() < 0.01)] = -1e300
        # The fit is least sure where the weights are largest, so those few are capped.
        capped = 10 / len(logs) if found.model == "meta-Gaussian" else 0.001
        weights = np.exp(np.minimum(logs - np.quantile(logs, 1 - min(capped, 0.001)), 0))
        # Light draws are thinned and the survivors made heavier, which loses next to nothing.
        floor = max(np.average(weights, weights=weights) / 2, weights.sum() / 50_000)
        kept = self.rng.random(len(weights)) * floor < weights
        return _Belief(theta[kept], points[kept], np.maximum(weights[kept], floor), found.model)

    def _log_excess(self, proposal: Proposal, theta: Array) -> Array:
        """The log of proposal over prior, at a random point in the cell of each row."""
        points = self.space.points(theta, self.rng)
        return proposal.mixture.logpdf(points) - np.maximum(self.space.parameters(points)[1], -1e300)

    def posterior(self, settings: dict[str, Any]) -> Posterior:
        history, belief, names = self.history, self.belief, self.model.names
        n_failed = report_failures(self.n_simulated, history.n)
        near = neighbours.nearest(self.squared, min(history.n, 1000))
        seen = thinned(history.n, max(1000, 10**6 // len(self.names)))
        table = Table(
            history.points[np.r_[seen, near.rows], :1],
            pd.DataFrame(history.stats[np.r_[seen, near.rows]], columns=self.names),
        )
        gaps = (history.stats[near.rows] - self.target) * self.factors
        neighbours.warn_if_far(table, self.target, near, gaps)
        if (size := effective_size(belief.weights)) < 500 and "matches" not in belief.model:
            warn(f"the posterior rests on an effective {size:.0f} draws: the rounds did not settle; raise the budget")
        integers = {name for name, integer in zip(names, self.space.integer) if integer}
        trace = np.vstack(self.trace)
        reports = {
            "rounds": pd.DataFrame(self.rounds, pd.RangeIndex(1, len(self.rounds) + 1, name="round")),
            "trace": named(trace[:, 1:], names, integers).set_axis(pd.Index(trace[:, 0].astype(int), name="round")),
        }
        settings |= {
            "n_simulations": self.n_simulated,
            "n_failed": n_failed,
            "observed": dict(zip(self.names, self.target.tolist())),
        }
        draws = named(belief.theta, names, integers)
        return Posterior(
            draws,
            belief.weights,
            method="sequential ABC",
            bounds=self.model.prior.bounds,
            settings=settings,
            reports=reports,
        )

import numpy as np
import pytest
from scipy import stats

import abcopula as ab
from abcopula.examples import socks


def shifted(mean, n, failing=0.0):
    def simulator(theta, rng):
        return {"y": np.where(rng.random(len(theta)) < failing, np.nan, rng.normal(theta[:, 0]))}

    return ab.simulate(ab.Model({"mu": stats.norm(mean)}, simulator), n, seed=n)


@pytest.mark.parametrize("options", [{"tolerance": 0}, {}, {"method": "regression"}])
def test_sock_priors_against_the_exact_evidence(options):
    tables = {
        "a": ab.simulate(socks.model(), 200_000, seed=1),
        "b": ab.simulate(socks.model(11, 60, 20), 50_000, seed=2),
    }
    exact = socks.exact_posterior().settings["evidence"] / socks.exact_posterior(11, 0, 60, 20).settings["evidence"]
    choice = ab.choose_model(tables, {"unique": 11, "pairs": 0}, **options)
    assert choice.bayes_factors.loc["a", "b"] == pytest.approx(exact, rel=0.03)
    assert choice.probabilities["a"] == pytest.approx(exact / (1 + exact), abs=0.01)


@pytest.mark.filterwarnings("ignore:.*not finite")
@pytest.mark.parametrize(("method", "quantile"), [("rejection", 0.05), ("regression", 0.6)])
def test_failures_unequal_sizes_and_prior_weights(method, quantile):
    tables = {"a": shifted(0, 100_000, failing=0.5), "b": shifted(2, 30_000), "c": shifted(-1, 60_000)}
    exact = stats.norm.pdf(1.5, [0, 2, -1], 2**0.5) * [0.5, 1, 1] * [1, 1, 3]
    choice = ab.choose_model(tables, [1.5], quantile, method, prior={"a": 1, "b": 1, "c": 3})
    np.testing.assert_allclose(choice.probabilities, exact / exact.sum(), atol=0.015)


def test_confusion_matches_the_bayes_error():
    confusion = ab.choose_model({"a": shifted(0, 20_000), "b": shifted(2, 5000)}, [1]).confusion(400, seed=1)
    np.testing.assert_allclose(np.diag(confusion), stats.norm.cdf(2**-0.5), atol=0.06)


def test_summaries_must_match():
    with pytest.raises(ValueError, match="summary of b"):
        ab.choose_model({"a": shifted(0, 100), "b": ab.Table([1.5], {"z": [1]})}, [1])


def test_an_observation_that_no_model_makes_gets_a_warning():
    rng = np.random.default_rng(1)
    tables = {name: ab.Table(x, rng.normal(np.c_[x, x], 0.02)) for name, x in zip("ab", rng.normal(size=(2, 20_000)))}
    with pytest.warns(ab.AbcWarning, match="far outside"):
        ab.choose_model(tables, [1, -1])

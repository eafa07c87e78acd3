from collections import Counter
from fractions import Fraction
from itertools import combinations
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import abcopula as ab
from abcopula.examples import socks


@given(st.integers(0, 5), st.integers(0, 3), st.data())
def test_formula_matches_enumeration(n_pairs, n_odd, data):
    labels = socks.laundry(n_pairs, n_odd).tolist()
    n_picked = data.draw(st.integers(0, len(labels)))
    seen = Counter(n_picked - len(set(pick)) for pick in combinations(labels, n_picked))
    for pairs in range(n_picked // 2 + 1):
        expected = Fraction(seen[pairs], comb(len(labels), n_picked))
        assert socks.prob_pick(n_pairs, n_odd, unique=n_picked - 2 * pairs, pairs=pairs) == expected


def test_known_posterior():
    post = socks.exact_posterior()
    total = post.margin("n_socks")
    assert post.settings["evidence"] == pytest.approx(0.11718018, abs=1e-8)
    assert (total.mean(), total.pmf(45)) == pytest.approx((45.858400, 0.02768965), rel=2e-7)
    assert post.summary().loc["n_socks", ["median", "mode", "lower", "upper"]].tolist() == [44, 39, 24, 81]
    assert post.summary()["median"].tolist() == [44, 18, 6]
    assert socks.exact_posterior(alpha=15).summary()["median"].tolist()[1:] == [19, 6]


@pytest.mark.parametrize(("unique", "pairs"), [(3, 2), (0, 3), (1, 0), (0, 0)])
def test_posterior_matches_the_slow_sum(unique, pairs):
    prior, share, slow = socks.Prior(12, 5, 3, 2), stats.beta(3, 2), {}
    for n in range(unique + 2 * pairs, 90):
        edges = share.cdf((np.arange(n // 2 + 2) - 0.5) / max(n // 2, 1e-9))
        for a, chance in enumerate(np.diff(edges) * prior.total.pmf(n)):
            slow[n, a] = chance * socks.prob_pick(a, n - 2 * a, unique=unique, pairs=pairs)
    post = socks.exact_posterior(unique, pairs, 12, 5, 3, 2)
    evidence = sum(slow.values())
    assert post.settings["evidence"] == pytest.approx(evidence, rel=1e-9)
    expected = [slow.get((n, a), 0) / evidence for n, a, _ in post.draws.to_numpy()]
    np.testing.assert_allclose(post.weights, expected, atol=1e-10)


@pytest.mark.parametrize(("unique", "pairs"), [(11, 0), (4, 3)])
def test_abc_converges_on_the_exact_posterior(unique, pairs):
    table = ab.simulate(socks.model(unique + 2 * pairs), 300_000, seed=1)
    post, exact = ab.rejection(table, [unique, pairs], tolerance=0), socks.exact_posterior(unique, pairs)
    assert len(post.draws) / len(table) == pytest.approx(exact.settings["evidence"], rel=0.02)
    grid = np.arange(150)
    for name in socks.NAMES:
        assert np.abs(post.margin(name).cdf(grid) - exact.margin(name).cdf(grid)).max() < 0.012


def test_first_match_agrees_with_the_formula():
    assert (socks.first_match(21, 3, 50_000, seed=1) > 11).mean() == pytest.approx(0.22752, abs=0.006)


def test_thousands_of_socks():
    post = socks.exact_posterior(40, 1, 3000, 200, 300, 30)
    weights, prior = (post.to_pandas().set_index(["n_pairs", "n_odd"])["weight"], socks.Prior(3000, 200, 300, 30))
    joint = np.exp(prior.logpdf(np.array([[3000, 1360, 280]])))[0] * socks.prob_pick(1360, 280, unique=40, pairs=1)
    assert weights[1360, 280] * post.settings["evidence"] == pytest.approx(joint, rel=1e-8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: socks.exact_posterior(prior_sd=5), "variance must exceed its mean"),
        (lambda: socks.exact_posterior(unique=-1), "at least 0"),
        (lambda: socks.exact_posterior(prior_mean=1e6, prior_sd=1e5), "stops at"),
        (lambda: socks.prob_no_match(2, 0, n_picked=5), "cannot pick"),
        (lambda: socks.beta_from_moments(0.5, 0.6), "no Beta"),
    ],
)
def test_impossible_settings(call, message):
    with pytest.raises(ValueError, match=message):
        call()

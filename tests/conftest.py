from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

import abcopula as ab
from abcopula.examples import twisted_normal

matplotlib.use("agg")
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parents[1]


@pytest.fixture(scope="session")
def data(root):
    return root / "tests" / "data"


@pytest.fixture(scope="session")
def twisted():
    return ab.simulate(twisted_normal.model(5), 200_000, seed=1)

"""The benchmarks' Gibbs sampler, against rejection sampling from the model's prior."""

import runpy

import numpy as np
import pytest
from support import ROOT

sampler = runpy.run_path(str(ROOT / "benchmarks" / "sampler.py"))


@pytest.mark.slow
def test_the_sampler_is_exact():
    train = np.array([(0, 0, 1), (0, 1, 2), (0, 1, 3), (1, 0, 2), (1, 3, 2)])
    test = np.array([(0, 0, 2), (0, 2, 3), (1, 0, 1), (1, 1, 2), (1, 0, 3), (2, 0, 2)])
    rng, n = np.random.default_rng(0), 1_000_000
    rho, *p = np.sqrt(sampler["PRIOR_SCALE"] / rng.gamma(sampler["PRIOR_SHAPE"], size=(3, n)))
    slope, taste = 1 + rho * rng.normal(size=(3, 1, n)), rng.normal(size=(3, 1, n))
    utility = slope * p[0] * rng.normal(size=(4, n)) + taste * p[1] * rng.normal(size=(4, n))
    utility += rng.normal(size=utility.shape)
    agrees = np.all([utility[u, i] > utility[u, j] for u, i, j in train], axis=0)
    truth = [(utility[u, i] > utility[u, j])[agrees].mean() for u, i, j in test]
    probabilities = sampler["exact_probabilities"](train, test, rank=1, n_sweeps=6000)
    assert probabilities == pytest.approx(truth, abs=0.025)


def test_a_cycle_is_refused():
    rows = np.array([(0, 0, 1), (0, 1, 2), (0, 2, 0)])
    with pytest.raises(ValueError, match="cycle"):
        sampler["exact_probabilities"](rows, rows)

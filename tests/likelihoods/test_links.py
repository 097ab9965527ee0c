import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from sklearn_compfact._likelihoods import links
from sklearn_compfact._likelihoods.links import LINKS


def expected_margin(mean, variance, link):
    constants = links.FLATTENING[LINKS[link]], links.SHARPENING[LINKS[link]]
    with_floats = np.vectorize(lambda d: links.expected_margin.py_func(d, variance, *constants))
    return with_floats(mean)


@pytest.mark.parametrize(("link", "tol"), [("logistic", 0.006), ("probit", 1e-4)])
@pytest.mark.parametrize("variance", [0.0, 0.1, 1.0, 3.0, 10.0, 30.0, 100.0, 1e4])
def test_expected_margin_matches_quadrature_and_finite_differences(link, tol, variance):
    mean = np.linspace(-6, 6, 97) * np.sqrt(1 + variance)
    noise = special.ndtri((np.arange(10_000) + 0.5) / 10_000)
    g = special.expit if link == "logistic" else special.ndtr
    margin, rise, bend = expected_margin(mean, variance, link)
    exact = g(mean[:, None] + np.sqrt(variance) * noise).mean(axis=1)
    assert_allclose(g(margin), exact, atol=tol if variance else 1e-12)
    above, below = (expected_margin(mean + step, variance, link) for step in (1e-4, -1e-4))
    assert_allclose([rise, bend], np.subtract(above, below)[:2] / 2e-4, atol=1e-8)

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_compfact._tables import hashing


@pytest.mark.parametrize("spread", [10, 10**5, 2**63])
@pytest.mark.parametrize("size", [1, 1000, 300_000])
def test_factorize_and_find(spread, size):
    keys = np.random.default_rng(0).integers(-spread, spread, size=(size, 2))[::-1, 1]
    distinct, codes = hashing.factorize(keys)
    assert_array_equal(distinct[codes], keys)
    assert_array_equal(np.sort(distinct), np.unique(keys))
    others = np.array([-(2**63), 2**63 - 1, 3, keys[0]])
    found = hashing.find(hashing.build_table(distinct), others)
    assert_array_equal(found >= 0, np.isin(others, keys))

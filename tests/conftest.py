import subprocess
import sys
import textwrap
from copy import deepcopy
from types import SimpleNamespace

import matplotlib
import pytest

from sklearn_compfact import PairwiseMatrixFactorization
from sklearn_compfact.datasets import make_comparisons

matplotlib.use("Agg")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    """A new process takes seconds to import the package and load its kernels."""
    for item in items:
        if "python" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def planted():
    """Votes by 150 users on 30 items, of rank 2 with shared scores."""
    X, y, truth = make_comparisons(
        150, 30, 2, 14_000, bias_scale=1.0, return_truth=True, random_state=0
    )
    return SimpleNamespace(X=X[:9000], y=y[:9000], X_test=X[9000:], y_test=y[9000:], truth=truth)


@pytest.fixture(scope="session")
def _fitted(planted):
    return PairwiseMatrixFactorization(random_state=0).fit(planted.X, planted.y)


@pytest.fixture
def model(_fitted):
    """The default estimator, fitted on `planted`."""
    return deepcopy(_fitted)


@pytest.fixture
def python(tmp_path):
    """Run a script in a new process, and return what it printed."""

    def run(source, *args, env=None):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source), encoding="utf-8")
        command = [sys.executable, script, *map(str, args)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=300, cwd=tmp_path, env=env
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run

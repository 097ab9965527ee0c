"""The cache of kernels, as it is in a server or a container."""

import os
import sys
import zipfile
from pathlib import Path

import pytest

import sklearn_compfact

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


ONE_KERNEL = """
import numpy as np
from sklearn_compfact._tables.hashing import _insert
def use():
    table = np.full((2, 2), -1)
    _insert(table, np.array([7]))
    print(table.max(), len(_insert.stats.cache_hits))
"""


@posix
def test_a_cache_that_fails_costs_only_time_and_a_terminal_is_told(python, tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    script = """
import io, pathlib, resource, sys
from sklearn_compfact._tables.hashing import kernel
sys.stderr = io.StringIO()
sys.stderr.isatty = lambda: True
def anew():
    global _insert
    _insert.py_func.__qualname__ = "_insert"
    _insert = kernel(_insert.py_func)
    use()
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))  # As on a full disk.
use()
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
anew(), anew()
for damage in (lambda old: old[:40], lambda old: old[:2000] + bytes(99) + old[2099:]):
    for path in pathlib.Path("cache").rglob("*.nb?"):
        path.write_bytes(damage(path.read_bytes()))
    anew(), anew()
print(sys.stderr.getvalue().count("compiling"))
"""
    printed = python(ONE_KERNEL + script, env=env).splitlines()
    assert printed == ["7 0", *3 * ["7 0", "7 1"], "1"]


def test_a_zip_imports_and_a_changed_constant_renews_the_kernels_that_use_it(python, tmp_path):
    script = """
        import sys
        sys.path.insert(0, sys.argv[1])
        from sklearn_compfact._observations import answers
        from sklearn_compfact._tables import hashing
        assert answers.__file__.startswith(sys.argv[1])
        print(answers._find_choices.py_func.__qualname__, hashing._insert.py_func.__qualname__)
    """
    root, names = Path(sklearn_compfact.__file__).parent, []
    for limit in ("1_000", "999"):
        with zipfile.ZipFile(archive := tmp_path / f"{limit}.zip", "w") as file:
            for path in root.rglob("*.py"):
                source = path.read_text("utf-8")
                source = source.replace("MAX_ANSWER_ITEMS = 1_000", f"MAX_ANSWER_ITEMS = {limit}")
                file.writestr(path.relative_to(root.parent).as_posix(), source)
        names.append(python(script, archive).split())
    assert names[0][0] != names[1][0]
    assert names[0][1] == names[1][1]


def test_disabling_the_jit_gives_a_clear_error(python):
    script = """
        import numpy as np, sklearn_compfact as cf
        for X in ([("u", "a", "b")], np.tile([0, 1, 2], (200_000, 1))):
            try:
                cf.PairwiseMatrixFactorization().fit(X)
            except RuntimeError as error:
                print("NUMBA_DISABLE_JIT" in str(error))
    """
    assert python(script, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}) == "True\nTrue\n"


def test_import_needs_no_writable_cache(python):
    script = """
        import tempfile
        def refuse(*args, **kwargs):
            raise PermissionError
        tempfile.TemporaryFile = refuse  # This is how Numba tests a folder.
        from sklearn_compfact._observations.connection import _join_items
        from sklearn_compfact import theory
        print(_join_items.stats.cache_path, theory.diagnose([(0, 1, 2)], 1).group_sizes)
    """
    assert python(script) == "None [2]\n"

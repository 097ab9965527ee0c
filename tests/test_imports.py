"""Unstable interfaces of dependencies are each used in one place.

import-linter cannot say this: it tells external packages apart, but not their modules.
"""

import ast
from functools import cache
from pathlib import Path

import pytest

import sklearn_compfact

PACKAGE = Path(sklearn_compfact.__file__).parent
# What Numba documents for its users. All else of it may change with any release.
NUMBAS_PUBLIC = (
    *("numba.__version__", "numba.config", "numba.core.event", "numba.extending", "numba.njit"),
    *("numba.prange", "numba.threading_layer", "numba.typeof", "numba.types"),
)


def dotted_names(source):
    """What a module imports, and what it reads of the packages that it imports whole."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node)


@cache
def names_by_file():
    return {
        path.relative_to(PACKAGE).as_posix(): set(dotted_names(path.read_text("utf-8")))
        for path in PACKAGE.rglob("*.py")
    }


def is_within(name, *modules):
    return any(f"{name}.".startswith(f"{module}.") for module in modules)


@pytest.mark.parametrize(
    ("module", "exempt", "files"),
    [
        ("numba", NUMBAS_PUBLIC, {"_engine/numba_internals.py"}),
        ("llvmlite", (), {"_engine/elementary.py", "_engine/simd.py"}),
        ("sklearn.callback", (), {"_callbacks.py"}),
    ],
    ids=["numba", "llvmlite", "callbacks"],
)
def test_only_these_files_use_an_unstable_interface(module, exempt, files):
    def is_unstable(name):
        return is_within(name, module) and name != "numba" and not is_within(name, *exempt)

    assert {
        file for file, names in names_by_file().items() if any(map(is_unstable, names))
    } == files

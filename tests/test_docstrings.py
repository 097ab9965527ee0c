"""Each public callable documents exactly the parameters that it has."""

import inspect
import re

import pytest
from support import public_callables

from sklearn_compfact import PairwiseMatrixFactorization


def parameters_of(value):
    return [name for name in inspect.signature(value).parameters if name != "self"]


def documented(value, section):
    """The names that head the entries of a numpydoc section, which may be as in ``a, b : int``."""
    text = inspect.getdoc(value) or ""
    sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", text, flags=re.MULTILINE)
    body = dict(zip(sections[1::2], sections[2::2], strict=True)).get(section, "")
    heads = re.findall(r"^([\w*]+(?:, \w+)*)(?: : .*)?$", body, re.MULTILINE)
    return [name for head in heads for name in head.split(", ")]


# Scorers are instances, with the signature that scikit-learn gives every scorer.
CALLABLES = {
    name: value
    for name, value in public_callables().items()
    if (inspect.isclass(value) or inspect.isroutine(value)) and parameters_of(value)
}
# Users read these records and never build one, so their fields are documented as attributes.
RESULTS = "convert.Pairs", "theory.Diagnosis", "theory.Guarantee"


@pytest.mark.parametrize("name", CALLABLES)
def test_the_docstring_names_exactly_the_parameters(name):
    value = CALLABLES[name]
    names = documented(value, "Attributes" if name in RESULTS else "Parameters")
    if "**others" in names:
        names.remove("**others")
        shared = documented(PairwiseMatrixFactorization, "Parameters")
        names += set(shared) & set(parameters_of(value)) - set(names)
    assert sorted(names) == sorted(parameters_of(value))

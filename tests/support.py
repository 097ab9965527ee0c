"""What several test files share, other than fixtures and mathematics."""

import inspect
from pathlib import Path

import sklearn_compfact

ROOT = Path(__file__).parents[1]


def public_objects():
    """All that the package and its public modules export, by dotted name."""
    found = {}
    for name in [*sklearn_compfact.__all__, "plot", "distributed"]:
        value = getattr(sklearn_compfact, name)
        if inspect.ismodule(value):
            found |= {f"{name}.{own}": getattr(value, own) for own in value.__all__}
        else:
            found[name] = value
    return found


def public_callables():
    """Each public function and class, and the methods that the package gives a class, by name."""
    found = public_objects()
    for name, value in list(found.items()):
        for own, method in inspect.getmembers(value) if inspect.isclass(value) else ():
            is_ours = (getattr(method, "__module__", None) or "").startswith("sklearn_compfact")
            if not own.startswith("_") and inspect.isroutine(method) and is_ours:
                found[f"{name}.{own}"] = method
    return {name: value for name, value in found.items() if callable(value)}


def calls_that_take(*parameters):
    """The names of the public callables that have one of these parameters."""
    return {
        name
        for name, value in public_callables().items()
        if set(parameters) & set(inspect.signature(value).parameters)
    }

"""The manual's code runs and prints what it shows, and its reference is complete."""

import inspect
import re
from functools import reduce
from pathlib import Path

import pytest

import sklearn_compfact
from sklearn_compfact import PairwiseMatrixFactorization, PairwiseMatrixFactorizationCV

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
REFERENCE = PAGES[ROOT / "docs/api.md"]
SNIPPET = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
DECIMAL = re.compile(r"(-?\d+\.\d+)")


def assert_reads_alike(printed, shown):
    """Another processor may round the last digit of a decimal differently."""
    printed, shown = (DECIMAL.split(" ".join(text.split())) for text in (printed, shown))
    assert printed[::2] == shown[::2]
    assert list(map(float, printed[1::2])) == pytest.approx(list(map(float, shown[1::2])), abs=0.02)


@pytest.mark.parametrize(
    "page", [page for page, text in PAGES.items() if SNIPPET.search(text)], ids=lambda p: p.name
)
def test_code_prints_what_the_page_shows(page, python):
    code, shown = zip(*SNIPPET.findall(PAGES[page]), strict=True)
    assert_reads_alike(python("\n".join(code)), "".join(shown))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / name).resolve() if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_reference_has_every_public_name(model):
    names = {*model.get_params(), *PairwiseMatrixFactorizationCV().get_params()}
    names |= {name for name in dir(model) if re.fullmatch("[a-z].*_", name)}
    for name in [*sklearn_compfact.__all__, "plot", "distributed"]:
        value = getattr(sklearn_compfact, name)
        names |= {f"{name}.{own}" for own in value.__all__} if inspect.ismodule(value) else {name}
    assert names - set(re.findall(r"`([\w.]+)[`(]", REFERENCE)) == set()


def test_reference_shows_true_signatures():
    calls = re.findall(r"(?:^\| |`, )`([\w.]+)(\([^`]*\))`", REFERENCE, re.MULTILINE)
    assert len(calls) > 20
    for name, shown in calls:
        owner = PairwiseMatrixFactorization()
        function = reduce(
            getattr, name.split("."), owner if hasattr(owner, name) else sklearn_compfact
        )
        parameters = inspect.signature(function).parameters.values()
        assert shown == str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))

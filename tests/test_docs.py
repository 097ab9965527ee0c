"""The manual's code runs and prints what it shows, and its reference is complete."""

import os
import re

import pytest
from support import ROOT, public_objects

PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
SNIPPET = re.compile(r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
DECIMAL = re.compile(r"(-?\d+\.\d+)")


def assert_reads_alike(printed, shown):
    """Another processor may round the last digit of a decimal differently."""
    printed, shown = (DECIMAL.split(" ".join(text.split())) for text in (printed, shown))
    assert printed[::2] == shown[::2]
    assert list(map(float, printed[1::2])) == pytest.approx(list(map(float, shown[1::2])), abs=0.02)


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


@pytest.mark.parametrize(
    "page", [page for page, text in PAGES.items() if SNIPPET.search(text)], ids=lambda p: p.name
)
def test_code_prints_what_the_page_shows(page, python):
    code, shown = zip(*SNIPPET.findall(PAGES[page]), strict=True)
    printed = python("\n".join(code), env=os.environ | {"MPLBACKEND": "Agg"})
    assert_reads_alike(printed, "".join(shown))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = (page.parent / name).resolve() if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", PAGES[target], re.MULTILINE)
            assert anchor in map(anchor_of, headings)


def test_reference_lists_every_public_name():
    listed = re.findall(r"^   ([\w.]+)$", PAGES[ROOT / "docs/api.md"], re.MULTILINE)
    assert sorted(listed) == sorted(public_objects())

"""Redraw the manual's pictures by running the code on its pages.

Usage: python docs/make_figures.py

A picture in figures/ is the figure that the code above it on the page left open. Those of paper.md
come from benchmarks/paper.py instead.
"""

import re
import tempfile
from contextlib import chdir
from io import BytesIO
from pathlib import Path

from matplotlib import pyplot
from PIL import Image

DOCS = Path(__file__).resolve().parent
CODE_OR_PICTURE = re.compile(r"```python\n(.*?)```|!\[[^]]*\]\((figures/[^)]*)\)", re.DOTALL)


def save_figure(path: Path) -> None:
    """Save the open figure with a palette, which makes the file much smaller."""
    drawn = BytesIO()
    pyplot.savefig(drawn, dpi=100)
    pyplot.close("all")
    Image.open(drawn).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path)


def draw(page: Path) -> None:
    parts, namespace = CODE_OR_PICTURE.findall(page.read_text(encoding="utf-8")), {}
    if not any("plot." in code for code, _ in parts):
        return
    for code, picture in parts:
        exec(code, namespace)
        if picture:
            save_figure(DOCS / picture)


if __name__ == "__main__":
    pyplot.switch_backend("agg")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for page in sorted(DOCS.glob("*.md")):
            draw(page)

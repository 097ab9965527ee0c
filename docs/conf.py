"""The manual's site. Build it with ``sphinx-build -W -b html docs build/html``."""

import sklearn_compfact

project = "sklearn_compfact"
release = sklearn_compfact.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
highlight_language = "none"
myst_heading_anchors = 3

# Docstrings put both arguments and public names in single backticks, so neither can be a link.
default_role = "literal"
autodoc_typehints = "none"
numpydoc_show_class_members = False

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_copyright = False
html_show_sourcelink = False
html_sidebars = {"**": ["manual-navigation"]}
html_theme_options = {"navbar_center": [], "show_toc_level": 2}


def escape_shapes(app, what, name, obj, options, lines):
    """reST would read the attribute in a shape such as (n_users, rank_) as a link."""
    lines[:] = [line.replace(", rank_)", r", rank\_)") for line in lines]


def setup(app):
    app.connect("autodoc-process-docstring", escape_shapes)

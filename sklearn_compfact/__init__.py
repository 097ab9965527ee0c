"""Personalised rankings from pairwise comparisons."""

__version__ = "0.1.0"

"""Compiled loops. They see arrays of codes, never ids, and nothing of scikit-learn."""

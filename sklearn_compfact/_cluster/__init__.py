"""Comparisons held on Dask workers."""

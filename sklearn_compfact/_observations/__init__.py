"""Checked comparisons: their answers, weights and covariates, and their layout for kernels."""

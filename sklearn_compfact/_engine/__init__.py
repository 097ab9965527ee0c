"""Compiling, SIMD rows and threads: all that touches the insides of Numba."""

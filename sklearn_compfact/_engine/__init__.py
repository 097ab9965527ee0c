"""Compiling, SIMD, small dense algebra and threads. It knows nothing of comparisons."""

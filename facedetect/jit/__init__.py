"""Compiling, caching and running numba kernels."""

"""The CPU renderer, on numba."""

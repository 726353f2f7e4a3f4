"""Numba kernels and SIMD operations. Only this package knows instruction sets and raw addresses.

Other layers import `cache`, `cpu`, `loader`, `shapes` and `threads`, none of which imports Numba.
"""

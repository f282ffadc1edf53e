"""Loops that TensorFlow has no fast op for. Numba is slow to import, so import these late.

It may import `graphs` and `support`.
"""

"""Exported runs. All but `export` and `recording` need only JAX and NumPy.

It may import `experiment` and all below that.
"""

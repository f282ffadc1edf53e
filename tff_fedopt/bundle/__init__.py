"""Exported runs. All but `export` and `recording` need only JAX and NumPy."""

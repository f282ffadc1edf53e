"""The GPU backend. `runner` and `staging` need only JAX and NumPy."""

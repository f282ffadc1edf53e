"""The GPU backend. All but `context`, `programs` and `lowering` need only JAX and NumPy.

It may import `plan`, and `threads` for what stays on the host.
"""

"""TensorFlow graphs as JAX functions of padded, fixed-shape arrays.

It may import `graphs` and `support`.
"""

"""TensorFlow graphs as JAX functions of padded, fixed-shape arrays."""

"""Keras models, losses and metrics."""

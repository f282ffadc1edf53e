"""Keras models, losses and metrics, and their files.

It may import `model_view`, `data` and `support`.
"""

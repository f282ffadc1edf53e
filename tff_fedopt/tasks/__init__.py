"""A task is data, a model, metrics and presets. None imports TensorFlow until it is loaded.

It may import `models`, `data` and `support`.
"""

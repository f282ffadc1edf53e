"""Turns TensorFlow graphs into pure dataflow: no variables, no hidden random state.

It may import `support`.
"""

"""The CPU backend: a client to a core, each in a TensorFlow session.

It may import `plan`.
"""

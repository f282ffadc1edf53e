"""Sources of examples, their split into clients, and batching.

It may import `support`.
"""

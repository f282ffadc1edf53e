"""Readers of users' files. Each gives `Examples`.

It may import `data` and `support`.
"""

"""The backend that spreads each round's clients over Dask workers.

It may import `backends.threads`, whose stages it runs, and what that may.
"""

"""A computation as passes over the cohort, whichever backend then runs them.

It may import no backend.
"""

"""Sweeps, comparisons and reports, made of ordinary runs.

It may import `experiment` and all below that.
"""

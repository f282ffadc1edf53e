"""Sweeps, comparisons and reports, made of ordinary runs."""

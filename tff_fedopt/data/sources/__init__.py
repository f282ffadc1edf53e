"""Readers of users' files. Each gives `Examples`."""

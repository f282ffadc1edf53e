"""The `tff-fedopt` command. Nothing in the package imports it."""

"""The `tff-fedopt` command: flags in, printed results out.

It may import anything, and TensorFlow only late, so that `--help` answers at once.
"""

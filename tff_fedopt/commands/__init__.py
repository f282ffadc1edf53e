"""The subcommands as functions. The command line only parses flags for these, and prints.

It may import anything below `cli`, and TensorFlow only late, so that `--help` answers at once.
"""

"""From settings to one run, and the files that it writes.

It may import all but `cli`, `studies` and `bundle`. Only `assembly` imports TensorFlow.
"""

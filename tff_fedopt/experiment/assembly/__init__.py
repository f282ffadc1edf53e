"""From settings to the TFF process, data and backend that a run needs.

It may import whatever `experiment` may.
"""

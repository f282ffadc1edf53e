"""Every setting of a run, and how defaults, presets and flags combine.

It may import `tasks` and `support`, and no TensorFlow, so that mistakes are named at once.
"""

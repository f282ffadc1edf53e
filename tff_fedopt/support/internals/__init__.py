"""What we rely on of other libraries beyond their public interfaces. Look here after an upgrade.

It may import nothing else of ours.
"""

"""A round and an evaluation as TFF computations, and the combinations that are refused.

It may import the parts of a round and all below them, but of `backends` only `plan`.
"""

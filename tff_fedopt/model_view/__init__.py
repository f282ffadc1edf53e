"""A user's model, of either Keras or of TFF, as a pure function of weights, a batch and a seed.

It may import `graphs` and `support`.
"""

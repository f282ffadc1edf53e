"""The round loop: cohorts, clients' states, checkpoints, scoring, and `simulate`.

It may import `learning`, `backends`, `data` and `support`, and knows no setting or task. Only
`simulation` imports TensorFlow.
"""

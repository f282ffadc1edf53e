"""TFF execution contexts. They run any computation, and know no algorithm or model.

It may import `graphs`, `data` and `support`.
"""

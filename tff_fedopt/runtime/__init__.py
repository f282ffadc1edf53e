"""TFF execution contexts. They run any computation and know no algorithm."""

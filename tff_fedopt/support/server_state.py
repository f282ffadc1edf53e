"""The model in a server's state, whether that is made of tensors or of any backend's arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import tree

from tff_fedopt.support import aligned

OFFSET = "model_offset"
"""In a server optimizer's state: what to add to the trainable weights, for the model to report."""


def model_of(state: Any) -> Any:
    """The weights to evaluate and to save."""
    weights, optimizer = state.global_model_weights, getattr(state, "finalizer", None)
    while isinstance(optimizer, Mapping) and OFFSET not in optimizer:
        optimizer = optimizer.get("inner")
    if not isinstance(optimizer, Mapping):
        return weights
    pairs = zip(weights.trainable, optimizer[OFFSET], strict=True)
    return weights._replace(trainable=[weight + offset for weight, offset in pairs])


def with_model(state: Any, weights: Any) -> Any:
    def cleared(path: Sequence[Any], leaf: Any) -> Any:
        return leaf * 0 if OFFSET in path else leaf

    finalizer = tree.map_structure_with_path(cleared, state.finalizer)
    return state._replace(global_model_weights=weights, finalizer=finalizer)


def sharing(state: Any, frozen: Sequence[int]) -> Any:
    """With those of its non-trainable weights read-only, so that every later state shares them."""
    if not frozen:
        return state
    weights = state.global_model_weights
    others = list(weights.non_trainable)
    for index in frozen:
        others[index] = aligned.read_only(others[index])
    return state._replace(global_model_weights=weights._replace(non_trainable=others))

"""LoRA without the merged kernel, which each client would make and differentiate in every step."""

import functools
from collections.abc import Callable
from typing import Any

from keras import layers, ops

from tff_fedopt.support.internals import of_keras


def methods_for(layer: Any) -> dict[str, Any]:
    """Has Keras 3's own dense layers compute `x W + (x A) B` in place of `x (W + A B)`."""
    product = _product_of(layer)
    if product and layer.lora_enabled and layer.dtype_policy.name == "float32":
        return {"call": functools.partial(_call, layer, product)}
    return {}


def _product_of(layer: Any) -> Callable[[Any, Any], Any] | None:
    """Of inputs and a kernel, if the kernel's last axis becomes the result's."""
    if type(layer) not in (layers.Dense, layers.EinsumDense):
        return None
    if type(layer) is layers.Dense:
        return ops.matmul
    inputs, kernel, result = layer.equation.replace("->", ",").split(",")
    is_last = kernel[-1] == result[-1] and kernel[-1] not in inputs
    return functools.partial(ops.einsum, layer.equation) if is_last else None


def _call(layer: Any, product: Callable[[Any, Any], Any], inputs: Any, training: Any = None) -> Any:
    second = layer.lora_alpha / layer.lora_rank * layer.lora_kernel_b
    change = ops.matmul(product(inputs, layer.lora_kernel_a), second)
    x = ops.add(product(inputs, of_keras.unmerged_kernel(layer)), change)
    x = x if layer.bias is None else ops.add(x, layer.bias)
    return layer.activation(x) if layer.activation else x

"""LoRA adapters and frozen parts, which a Keras file loses.

Keras saves an adapter merged into its kernel, and loads both of its factors as zeros, where neither
has a gradient. A KerasHub backbone also forgets which of its layers were frozen.
"""

import json
import logging
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from tff_fedopt.support.internals import of_keras

_NOTES, _WEIGHTS = "tff_fedopt.adapters.json", "tff_fedopt.adapters.npz"


def write(model: Any, archive: zipfile.ZipFile) -> None:
    """Adds members that Keras passes over."""
    layers = _weighted(model)
    adapted = _adapted(model)
    if not isinstance(model, keras.Model) or not (adapted or model.non_trainable_weights):
        return
    notes = {
        "ranks": {n: [layer.lora_rank, layer.lora_alpha] for n, layer in adapted.items()},
        "layers": [layer.trainable for layer in layers],
        "weights": [weight.trainable for weight in model.weights],
    }
    archive.writestr(_NOTES, json.dumps(notes))
    arrays = {
        f"{number}/{place}": weight.numpy()
        for number, layer in adapted.items()
        for place, weight in enumerate(layer.weights)
    }
    with archive.open(_WEIGHTS, "w", force_zip64=True) as member:
        np.savez(member, **arrays)


def restore(model: Any, path: Path, *, with_flags: bool) -> None:
    """After Keras has loaded `path`. `with_flags`, the file also decides what trains."""
    layers, notes, arrays = _weighted(model), None, {}
    if path.suffix == ".keras" and (member := zipfile.Path(path, _NOTES)).exists():
        notes = json.loads(member.read_text())
    if notes and len(notes["layers"]) != len(layers):
        if with_flags:
            logging.warning("The layers of %s have changed: check which of them train.", path)
        notes = None
    if notes and with_flags:
        for number, (rank, alpha) in notes["ranks"].items():
            if not layers[int(number)].lora_enabled:
                layers[int(number)].enable_lora(rank, alpha)
        for parts, flags in (layers, notes["layers"]), (model.weights, notes["weights"]):
            for part, flag in zip(parts, flags, strict=True):
                part.trainable = flag
    if notes and notes["ranks"]:
        with zipfile.Path(path, _WEIGHTS).open("rb") as file, np.load(file) as stored:
            arrays = dict(stored)
    for number, layer in _adapted(model).items():
        saved = [arrays.get(f"{number}/{place}") for place in range(len(layer.weights))]
        if [getattr(array, "shape", None) for array in saved] == [
            tuple(weight.shape) for weight in layer.weights
        ]:
            layer.set_weights(saved)
        else:  # a fresh adapter on the merged kernel, which predicts the same
            first = next(
                w for w in layer.weights if w.name.startswith("lora") and w.name[-1] == "a"
            )
            first.assign(keras.initializers.HeUniform(number)(first.shape, first.dtype))


def _adapted(model: Any) -> dict[int, Any]:
    layers = enumerate(_weighted(model))
    return {number: layer for number, layer in layers if getattr(layer, "lora_enabled", False)}


def _weighted(model: Any) -> list[Any]:
    """A tokenizer makes layers at its first call, which would shift the numbers of the others."""
    return [layer for layer in of_keras.layers_within(model) if layer.weights]

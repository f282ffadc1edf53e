"""A `model.keras` of any release, whichever Keras wrote it."""

import contextlib
import io
import json
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import keras
import tensorflow as tf

_WEIGHTS = "model.weights.h5"
_OLD_LAYERS = "_layer_checkpoint_dependencies"


def load_model(path: str | os.PathLike[str]) -> Any:
    """A run's `model.keras`, as a model of the Keras that saved it: Keras 3, or Keras 2.

    Args:
      path: of the file.

    Example:
      >>> keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]).save("model.keras")
      >>> tff_fedopt.load_model("model.keras").count_params()
      4
    """
    if not is_of_keras_2(Path(path)):
        return keras.models.load_model(path)
    with upgraded(Path(path)) as readable:
        return tf.keras.models.load_model(readable)


def is_of_keras_2(path: Path) -> bool:
    if path.suffix != ".keras":
        return False
    return json.loads(zipfile.Path(path, "metadata.json").read_bytes())["keras_version"][:2] == "2."


@contextlib.contextmanager
def upgraded(path: Path) -> Iterator[Path]:
    """A copy of a Keras 2 file, with the layers where every Keras after 2.14 looks for them."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / path.name
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
            for name in old.namelist():
                new.writestr(name, _renamed(old.read(name)) if name == _WEIGHTS else old.read(name))
        yield copy


def _renamed(weights: bytes) -> bytes:
    stream = io.BytesIO(weights)
    with h5py.File(stream, "r+") as file:
        groups: list[str] = []
        file.visit(groups.append)
        for group in reversed(groups):  # the innermost first
            if group.endswith(_OLD_LAYERS):
                file.move(group, group.removesuffix(_OLD_LAYERS) + "layers")
    return stream.getvalue()

"""A `model.keras` of any release, whichever Keras wrote it."""

import contextlib
import io
import json
import os
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np
import tensorflow as tf

from tff_fedopt.data.clients import digest
from tff_fedopt.errors import InputError
from tff_fedopt.models import adapters, custom_code
from tff_fedopt.support import files, plugins
from tff_fedopt.support.internals import of_keras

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
    path = Path(path).absolute()
    # A graph has no use for the optimizer, whose variables would be taken for a metric's.
    options = {
        "custom_objects": plugins.custom_objects.get(str(path)),
        "compile": tf.executing_eagerly(),
    }
    if is_of_keras_2(path):
        with upgraded(path) as readable:
            return tf.keras.models.load_model(readable, **options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"`compile\(\)` was not called|Skipping variable loading")
        model = keras.models.load_model(path, **options)
    adapters.restore(model, path, with_flags=True)
    return model


def save(model: Any, path: Path, members: Mapping[str, str]) -> None:
    """With other `members` in its archive. This process can load it, whatever code it needs."""
    with files.replacing(path) as draft:
        plugins.custom_objects[str(path.absolute())] = _write(model, draft, members)


def _write(model: Any, path: Path, members: Mapping[str, str]) -> Any:
    """Gives the objects of users' own that loading it needs."""
    with custom_code.named(model) as objects:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of an unbuilt model
            model.save(path)
        with zipfile.ZipFile(path, "a") as archive:
            for name, text in members.items():
                archive.writestr(name, text)
            adapters.write(model, archive)
    return objects


def lent(model: Any, folder: Path) -> Path:
    """A file that stands for a user's built model, and is named by its content."""
    try:
        with custom_code.named(model) as objects:
            library = keras.saving if isinstance(model, keras.Model) else tf.keras.saving
            config = str(library.serialize_keras_object(model))
        flags = [[layer.trainable for layer in of_keras.layers_within(model)], _trained(model)]
        text = (
            re.sub(r"'shared_object_id': \d+", "", config) + custom_code.text(objects) + str(flags)
        )
        weights = weights_digest(model)
        path = folder.absolute() / f"model_{digest([np.array(text + weights)])[:12]}.keras"
        files.write_once(path, lambda draft: _write(model, draft, {}))
        plugins.custom_objects[str(path)] = objects
        copy = load_model(path)
        if (weights_digest(copy), _trained(copy)) != (weights, _trained(model)):
            raise ValueError("the copy has other weights, or trains others.")
    except (TypeError, ValueError, NotImplementedError, AttributeError, NameError) as error:
        raise InputError(
            "This model is copied by saving and loading it, which failed. Give your own layers a "
            f"get_config, or use tff_fedopt.simulate with a model_fn. Keras says: {error}"
        ) from error
    return path


def compile_config(path: Path) -> dict[str, Any]:
    """From the file, since a KerasHub model loads with its default loss in place of the user's."""
    return json.loads(zipfile.Path(path, "config.json").read_bytes()).get("compile_config") or {}


def weights_digest(model: Any) -> str:
    return "".join(digest([weight.numpy()]) for weight in model.weights)


def _trained(model: Any) -> list[tuple[int, ...]]:
    return [tuple(weight.shape) for weight in model.trainable_weights]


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

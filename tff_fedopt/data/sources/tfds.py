"""Labelled TensorFlow Datasets, by name or from a prepared folder."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tff_fedopt.data import examples
from tff_fedopt.errors import InputError


def read(name: str | None, folder: Path | None, image_size: int) -> examples.Examples:
    """With a `name`, `folder` is where TensorFlow Datasets keeps its data."""
    builder = _builder(name, folder)
    info, source = builder.info, f"The dataset {builder.name}"
    keys = info.supervised_keys
    if not keys or not all(isinstance(key, str) for key in keys):
        raise InputError(f"{source} does not name one input and one label as its supervised_keys.")
    inputs, label = (info.features[key] for key in keys[:2])
    shape = inputs.shape
    if not isinstance(shape, tuple) or (
        None in shape and not isinstance(inputs, tfds.features.Image)
    ):
        raise InputError(f"{source} has inputs that are neither images nor arrays of one shape.")
    splits = {
        name: examples.SPLIT_NAMES[name] for name in info.splits if name in examples.SPLIT_NAMES
    }
    count = sum(info.splits[name].num_examples for name in splits)
    size = int(np.prod([image_size if length is None else length for length in shape]))
    examples.check_size(count * size * tf.as_dtype(inputs.np_dtype).size, source)

    def resized(x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        square = tf.keras.preprocessing.image.smart_resize(x, (image_size, image_size))
        return tf.cast(square, x.dtype), y

    parts = []
    for split_name, split in splits.items():
        dataset = builder.as_dataset(split=split_name, as_supervised=True)
        batches = list(
            (dataset.map(resized) if None in shape else dataset).batch(1024).as_numpy_iterator()
        )
        x, y = (np.concatenate(arrays) for arrays in zip(*batches, strict=True))
        if not (y == -1).all():  # how a test split with secret labels is marked
            parts.append((split, examples.checked(x, y, None, f"{source}, split {split_name}")))
    if not parts:
        raise InputError(f"{source} has no labelled split called train.")
    return dataclasses.replace(examples.joined(parts, source), classes=getattr(label, "names", ()))


def _builder(name: str | None, folder: Path | None) -> Any:
    place = (folder or Path(tfds.core.constants.DATA_DIR).expanduser()) / (name or "").replace(
        ":", "/"
    )
    prepared = [path.parent for path in sorted(place.rglob("dataset_info.json"))]
    prepared = [path for path in prepared if "incomplete" not in path.name]
    if len(prepared) == 1:
        return tfds.builder_from_directory(prepared[0])
    # TensorFlow Datasets would search cloud storage for a name that it does not know.
    if name and name.replace(":", "/").split("/")[0] in tfds.list_builders(
        with_community_datasets=False
    ):
        builder = tfds.builder(name, data_dir=folder)
        try:
            builder.download_and_prepare()
        except (OSError, tfds.download.DownloadError) as error:
            raise InputError(
                f"{name} is not prepared in {place}, and fetching it failed: {error}"
            ) from None
        return builder
    if prepared:
        raise InputError(
            f"{place} holds several datasets; name one: {', '.join(map(str, prepared))}."
        )
    raise InputError(
        f"No dataset is prepared in {place}, and TensorFlow Datasets knows none by that name."
    )

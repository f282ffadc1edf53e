"""Federated EMNIST: 28 by 28 pixels, where 1 is the background."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tff_fedopt.data import database
from tff_fedopt.data.clients import Clients
from tff_fedopt.data.official import OfficialFiles


def load(official: OfficialFiles, only_digits: bool) -> tuple[Clients, Clients]:
    """The training and test splits, as (pixels, label)."""
    prefix, classes = ("digits_only", 10) if only_digits else ("all", 62)

    def decode(records: Sequence[bytes]) -> tuple[np.ndarray, ...]:
        parsed = database.parse(records, pixels=(tf.float32, (28, 28, 1)), label=(tf.int64, ()))
        return parsed["pixels"], database.labels(parsed["label"], classes)

    return (
        database.decoded(official, "emnist_all", f"{prefix}_train", decode),
        database.decoded(official, "emnist_all", f"{prefix}_test", decode),
    )

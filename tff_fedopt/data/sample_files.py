"""Small files in TFF's official formats, for trying a task without its data."""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

type Splits = Mapping[str, Mapping[str, Iterable[Mapping[str, Any]]]]
"""Examples by split and client."""


def serialise(example: Mapping[str, Any]) -> bytes:
    message = tf.train.Example()
    for name, value in example.items():
        array, feature = np.ravel(value), message.features.feature[name]
        kinds = {"f": feature.float_list, "i": feature.int64_list, "u": feature.int64_list}
        kinds.get(array.dtype.kind, feature.bytes_list).value.extend(array.tolist())
    return message.SerializeToString()


def write_database(path: Path, splits: Splits) -> None:
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            "CREATE TABLE examples (split_name, client_id, serialized_example_proto);"
            "CREATE TABLE client_metadata (client_id, split_name, num_examples);"
            "CREATE INDEX by_client ON examples (client_id, split_name);"
        )
        for split, clients in splits.items():
            for client, examples in clients.items():
                rows = [(split, client, serialise(example)) for example in examples]
                database.executemany("INSERT INTO examples VALUES (?, ?, ?)", rows)
                database.execute(
                    "INSERT INTO client_metadata VALUES (?, ?, ?)", (client, split, len(rows))
                )


def write_all(folder: Path) -> dict[str, int]:
    """The few examples that TFF ships for its own tests. Gives the numbers of words and tags."""
    datasets = tff.simulation.datasets
    for name, source, splits in (
        (
            "emnist_all",
            datasets.emnist,
            ["all_train", "all_test", "digits_only_train", "digits_only_test"],
        ),
        ("cifar100", datasets.cifar100, ["train", "test"]),
        ("shakespeare", datasets.shakespeare, ["train", "test"]),
        ("stackoverflow", datasets.stackoverflow, ["train", "heldout", "test"]),
    ):
        data = source.get_synthetic()
        clients = {
            c: list(data.create_tf_dataset_for_client(c).as_numpy_iterator())
            for c in data.client_ids
        }
        write_database(folder / f"{name}.sqlite", dict.fromkeys(splits, clients))
    words = datasets.stackoverflow.get_synthetic_word_counts()
    tags = datasets.stackoverflow.get_synthetic_tag_counts()
    lines = [f"{word}\t{count}\n" for word, count in words.items()]
    (folder / "stackoverflow.word_count").write_text("".join(lines))
    (folder / "stackoverflow.tag_count").write_text(json.dumps(tags))
    return {"words": len(words), "tags": len(tags)}

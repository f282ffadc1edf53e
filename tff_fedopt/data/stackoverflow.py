"""Stack Overflow's sentences; a client is a user. They are read and encoded a client at a time."""

import functools
import json
import tarfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tree

from tff_fedopt.data import database
from tff_fedopt.data.clients import Clients, digest
from tff_fedopt.data.official import OfficialFiles, damaged
from tff_fedopt.errors import InputError

type Encode = Callable[[tf.Tensor], Any]
"""From serialised examples to `(x, y)`, in TensorFlow."""
SPLITS = ("train", "heldout", "test")


class LazyClients(Clients):
    def __init__(
        self, split: database.Split, encode: Callable[[tf.Tensor], Any], vocabulary: Sequence[str]
    ):
        self.ids, self.sizes = split.ids, split.sizes
        self._split, self._encode, self._vocabulary = split, encode, vocabulary

    def examples(self, client: int, limit: int | None = None) -> Any:
        records = tf.constant(self._split.records(client, limit), tf.string)
        try:
            return tree.map_structure(np.asarray, self._encode(records))
        except tf.errors.InvalidArgumentError:
            raise damaged(self._split.path, f"client {self.ids[client]} cannot be parsed") from None

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(
            [self.sizes, np.array(self._split.path.stat().st_size), np.array(self._vocabulary)]
        )


def load(official: OfficialFiles, encode: Encode, vocabulary: Sequence[str]) -> list[Clients]:
    """The splits for training, validation and testing."""
    path = official.unpacked(official.find("stackoverflow.sqlite", ".lzma"))
    traced = tf.function(encode, autograph=False).get_concrete_function(
        tf.TensorSpec([None], tf.string)
    )
    return [LazyClients(database.Split(path, split), traced, vocabulary) for split in SPLITS]


def _commonest(
    official: OfficialFiles, kind: str, size: int, parse: Callable[[bytes], list[str]]
) -> list[str]:
    name = f"stackoverflow.{kind}_count"
    path = official.find(name, ".tar.bz2")
    try:
        if path.name == name:
            ranked = parse(path.read_bytes())
        else:
            with tarfile.open(path) as archive:
                member = next(m for m in archive if m.name.rpartition("/")[2] == name)
                ranked = parse(archive.extractfile(member).read())  # type: ignore[union-attr]
    except (tarfile.TarError, EOFError, ValueError, StopIteration) as error:
        raise damaged(path, error) from None
    if size > len(ranked):
        raise InputError(f"{path} has {len(ranked):,} {kind}s, fewer than the {size:,} asked for.")
    return ranked[:size]


def words(official: OfficialFiles, size: int) -> list[str]:
    def parse(content: bytes) -> list[str]:
        return [line.split()[0].decode() for line in content.split(b"\n", size)[:size] if line]

    return _commonest(official, "word", size, parse)


def tags(official: OfficialFiles, size: int) -> list[str]:
    def parse(content: bytes) -> list[str]:
        counts = json.loads(content)
        return sorted(counts, key=lambda tag: -counts[tag])

    return _commonest(official, "tag", size, parse)


def _numbering(
    vocabulary: Sequence[str], buckets: int = 1
) -> Callable[[tf.RaggedTensor], tf.RaggedTensor]:
    initializer = tf.lookup.KeyValueTensorInitializer(vocabulary, np.arange(len(vocabulary)))
    table = tf.lookup.StaticVocabularyTable(initializer, buckets)
    return lambda text: text.with_flat_values(tf.cast(table.lookup(text.flat_values), tf.int32))


def _texts(records: tf.Tensor, *names: str) -> list[tf.Tensor]:
    parsed = tf.io.parse_example(records, {n: tf.io.FixedLenFeature((), tf.string) for n in names})
    return [parsed[name] for name in names]


def sentences(vocabulary: Sequence[str], length: int, buckets: int) -> Encode:
    """(words, next words). Tokens: padding, the words, unknown words, beginning, end."""
    number, begin = _numbering(vocabulary, buckets), len(vocabulary) + buckets + 1

    def encode(records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        numbers = number(tf.strings.split(_texts(records, "tokens")[0], " "))
        y = numbers.to_tensor(-1, shape=(None, length)) + 1
        y = tf.where(
            tf.equal(tf.range(length, dtype=tf.int64), numbers.row_lengths()[:, None]), begin + 1, y
        )
        return tf.pad(y[:, :-1], [[0, 0], [1, 0]], constant_values=begin), y

    return encode


def bags(vocabulary: Sequence[str], tag_vocabulary: Sequence[str]) -> Encode:
    """((known words, their amounts), tags). Each word of the sentence and title has one share."""
    number_words, number_tags = _numbering(vocabulary), _numbering(tag_vocabulary)

    def encode(records: tf.Tensor) -> Any:
        sentence, title, tag_text = _texts(records, "tokens", "title", "tags")
        numbers = number_words(tf.strings.split(sentence + " " + title)).to_tensor(-1)
        widths = 64 * 4 ** tf.range(10)  # few, since a GPU compiles for each
        spare = tf.reduce_min(widths[widths >= tf.shape(numbers)[1]]) - tf.shape(numbers)[1]
        numbers = tf.pad(numbers, [[0, 0], [0, spare]], constant_values=-1)
        known = (numbers >= 0) & (numbers < len(vocabulary))
        # The paper divides by all words; TFF's baseline has drifted to the known ones.
        count = tf.reduce_sum(tf.cast(numbers >= 0, tf.float32), axis=1, keepdims=True)
        amounts = tf.math.divide_no_nan(tf.cast(known, tf.float32), count)
        tagged = number_tags(tf.strings.split(tag_text, "|"))
        indices = tf.stack([tf.cast(tagged.value_rowids(), tf.int32), tagged.values], axis=1)
        shape = [tf.size(records), len(tag_vocabulary) + 1]
        y = tf.scatter_nd(indices, tf.ones_like(tagged.values, tf.float32), shape)[:, :-1]
        return (tf.where(known, numbers, 0), amounts), y

    return encode

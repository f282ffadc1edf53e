"""A table's encoding as plain Keras operations, so that a saved model needs no code of ours."""

import contextlib
import types
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tff_fedopt.data.features import Encoding

_KERAS_2 = types.SimpleNamespace(
    Model=tf.keras.Model,
    layers=tf.keras.layers,
    ops=types.SimpleNamespace(
        **{name: getattr(tf, name) for name in ("cast", "cumsum", "equal", "minimum", "reshape")},
        concatenate=tf.concat,
        isfinite=tf.math.is_finite,
        sum=tf.reduce_sum,
        take=lambda table, *rest, **axis: tf.cast(tf.gather(table, *rest, **axis), "int64"),
        where=tf.where,
    ),
)
_CASED = 0x20000  # no later character has a case


def library_of(model: Any) -> Any:
    """The Keras that can put layers around `model`."""
    return keras if isinstance(model, keras.Model) else _KERAS_2


def taking_packed(model: Any, encoding: Encoding) -> Any:
    """`model` behind the one-hot expansion of `features.packed` rows."""
    if not encoding.vocabularies:
        return model
    library = library_of(model)
    rows = library.layers.Input((len(encoding.scales) + len(encoding.vocabularies),))
    return library.Model(rows, model(expanded(rows, encoding, library.ops)))


def expanded(rows: Any, encoding: Encoding, ops: Any = keras.ops) -> Any:
    count = len(encoding.scales)
    places = ops.take(ops.cast(rows[:, count:], "int64"), encoding.ones_of(), axis=1)
    ones = ops.cast(ops.equal(places, np.arange(count, encoding.width)), "float32")
    return ops.concatenate([rows[:, :count], ones], 1) if count else ones


def taking_columns(trained: Any, encoding: Encoding) -> Any:
    """`trained` behind the encoding: it takes a dict of columns."""
    if isinstance(trained, keras.Model):  # which warns of each input that is not named as its key
        with contextlib.suppress(ValueError):  # a name has a slash, or is that of an op
            return _joined(trained, encoding, str)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return _joined(trained, encoding, lambda _: None)


def _joined(trained: Any, encoding: Encoding, named: Callable[[str], str | None]) -> Any:
    """Columns of a kind go through together: Keras takes quadratic time in the number of ops."""
    library = library_of(trained)
    ops, parts = library.ops, []
    numbers, texts = (
        {name: library.layers.Input((1,), dtype=dtype, name=named(name)) for name in names}
        for names, dtype in ((encoding.scales, "float64"), (encoding.vocabularies, "string"))
    )
    if numbers:
        means, deviations = np.transpose(list(encoding.scales.values()))
        scaled = (ops.concatenate(list(numbers.values()), 1) - means) / deviations
        scaled = ops.cast(scaled, "float32")
        parts.append(ops.where(ops.isfinite(scaled), scaled, 0.0))
    if texts:
        cells = ops.concatenate(list(texts.values()), 1)
        parts.append(_one_hot(library, cells, encoding))
    return library.Model(numbers | texts, trained(ops.concatenate(parts, 1)))


def _one_hot(library: Any, cells: Any, encoding: Encoding) -> Any:
    """Keras 3 can neither trim text nor lower it beyond ASCII, so cells are matched by a hash."""
    vocabularies = list(encoding.vocabularies.values())
    ops, categories = library.ops, [name for names in vocabularies for name in names]
    alphabet = {letter: code for code, letter in enumerate(sorted({*"".join(categories)}), 1)}
    characters = [chr(n) for n in range(1, _CASED) if not 0xD800 <= n < 0xE000] + list(alphabet)
    lowered = zip(characters, pc.utf8_lower(pa.array(characters)).to_pylist(), strict=True)
    other = len(alphabet) + 1
    codes = {c: alphabet.get(low, other) for c, low in lowered if low in alphabet or c.isspace()}
    longest = max(map(len, categories))
    factors = np.random.default_rng(0).integers(1 << 40, size=longest + 2)

    split = library.layers.TextVectorization(
        standardize=None, split="character", vocabulary=list(codes), encoding="utf-8"
    )
    letters = split(ops.reshape(cells, (-1, 1)))  # 0 is padding, and 1 an unknown character
    solid = ops.take(np.array([0, 1, *(not c.isspace() for c in codes)]), letters)
    seen = ops.cumsum(solid, 1)
    inside = ops.minimum(seen * (ops.sum(solid, 1, keepdims=True) - seen + solid), 1)
    places = ops.minimum(ops.cumsum(inside, 1), longest + 1)
    terms = ops.take(np.array([0, other, *codes.values()]), letters) * ops.take(factors, places)
    hashes = ops.reshape(ops.sum(terms * inside, 1), (-1, len(vocabularies)))

    known = [np.dot([alphabet[c] for c in name], factors[1 : len(name) + 1]) for name in categories]
    matches = ops.equal(ops.take(hashes, encoding.ones_of(), axis=1), np.array(known, np.int64))
    return ops.cast(matches, "float32")

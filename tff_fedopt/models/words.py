"""The default model for text: a linear one on its words, which needs no download."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from tff_fedopt.data.features import Encoding
from tff_fedopt.errors import InputError
from tff_fedopt.models import columns, preprocessors

NAME = "words"
_MOST_WORDS = 20_000
_GAIN = 4.0  # so that the rates for other models serve, though most words occur in few rounds


@dataclasses.dataclass(frozen=True)
class Words:
    """Attributes:
    names: of the columns of text. A sole one without a name is the model's whole input.
    length: the most words that are read of each.
    """

    vocabulary: Sequence[str]
    names: Sequence[str]
    length: int

    @classmethod
    def fit(cls, texts: dict[str, np.ndarray], rows: np.ndarray, length: int) -> Words:
        layer = layers.TextVectorization(_MOST_WORDS)
        seen = [cell for column in texts.values() for cell in column[rows].tolist()]
        for batch in tf.data.Dataset.from_tensor_slices(seen).batch(4096):
            layer.update_state(batch)  # `adapt` would print a progress bar among the results
        layer.finalize_state()
        if not (vocabulary := list(map(str, layer.get_vocabulary(include_special_tokens=False)))):
            raise InputError("The text of the training examples has no words.")
        return cls(vocabulary, list(texts), length)

    def tokens(self, texts: dict[str, np.ndarray]) -> np.ndarray:
        layer = self._vectorizer(None)

        def cut(cells: tf.Tensor) -> tf.Tensor:
            return tf.cast(layer(cells)[:, : self.length], tf.int32)

        return np.concatenate([preprocessors.applied(cut, texts[n]) for n in self.names], axis=1)

    def _vectorizer(self, length: int | None) -> Any:
        return layers.TextVectorization(vocabulary=self.vocabulary, output_sequence_length=length)

    def build(self, outputs: int, encoding: Encoding | None, back: Any) -> keras.Model:
        """It takes tokens, and any other columns, one-hot. `back` scales amounts."""
        sources = [tokens := layers.Input((None,), dtype="int32")]
        present = ops.cast(tokens > 0, "float32")[..., None]
        scores = layers.Embedding(len(self.vocabulary) + 2, outputs, "zeros")(tokens) * present
        value = _GAIN * ops.sum(scores, 1) / ops.sqrt(ops.maximum(ops.sum(present, 1), 1))
        hidden = ops.ones_like(value[:, :1])
        if encoding:
            sources.append(layers.Input((encoding.width,)))
            hidden = ops.concatenate([hidden, layers.Dense(64, "relu")(sources[1])], 1)
        value += layers.Dense(outputs, use_bias=False, kernel_initializer="zeros")(hidden)
        return keras.Model(tuple(sources), layers.Rescaling(*back)(value) if back else value)

    def taking_packed(self, model: keras.Model, encoding: Encoding | None) -> keras.Model:
        if not (encoding and encoding.vocabularies):
            return model
        tokens = layers.Input((None,), dtype="int32")
        rows = layers.Input((len(encoding.scales) + len(encoding.vocabularies),))
        return keras.Model((tokens, rows), model((tokens, columns.expanded(rows, encoding))))

    def taking_text(self, trained: keras.Model, encoding: Encoding | None) -> keras.Model:
        layer = self._vectorizer(self.length)
        texts = {
            name: layers.Input((1,), dtype="string", name=name.replace("/", "_") or None)
            for name in self.names
        }
        tokens = ops.cast(ops.concatenate(list(map(layer, texts.values())), 1), "int32")
        if not encoding:
            return keras.Model(texts.get("", texts), trained((tokens,)))
        row = layers.Input((encoding.width,))
        others = columns.taking_columns(keras.Model(row, layers.Identity()(row)), encoding)
        return keras.Model(others.input | texts, trained((tokens, others.output)))

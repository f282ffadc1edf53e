"""What a task needs to know of a model. It imports no TensorFlow."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


@dataclasses.dataclass(frozen=True)
class Model:
    """Functions that build a Keras model, its loss and its metrics.

    Attributes:
      export: from the trained model to the one to save, such as with preprocessing in front.
      input_spec: of a batch, if its shape varies in more than its number of rows.
      fed: from the built model to one that takes the task's examples, if those are packed.
      body: from the built model to the part of it that a `--model` function made.
      constant: the best output that ignores the inputs, if that is known.
      from_logits: whether the outputs for classes are logits, and not probabilities.
      fingerprint: of constants in the model that do not follow from the data.
    """

    build: Callable[[], Any]
    loss: Callable[[], Any]
    metrics: Sequence[Callable[[], Any]]
    export: Callable[[Any], Any] = lambda model: model
    input_spec: Any = None
    fed: Callable[[Any], Any] = lambda model: model
    body: Callable[[Any], Any] | None = None
    constant: np.ndarray | None = None
    from_logits: bool = True
    fingerprint: str = ""

"""What a task needs to know of a model. It imports no TensorFlow."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class Model:
    """Functions that build a Keras model, its loss and its metrics.

    Attributes:
      export: from the trained model to the one to save, such as with preprocessing in front.
      input_spec: of a batch, if its shape varies in more than its number of rows.
    """

    build: Callable[[], Any]
    loss: Callable[[], Any]
    metrics: Sequence[Callable[[], Any]]
    export: Callable[[Any], Any] = lambda model: model
    input_spec: Any = None

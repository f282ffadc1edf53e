"""What every task provides."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tff_fedopt.data.clients import Clients
from tff_fedopt.settings.options import Option, Settings

Presets = Mapping[str, Mapping[str, Any]]
"""Settings by algorithm; those under `all` apply to every one."""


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


@dataclasses.dataclass(frozen=True)
class Task:
    """Three splits and a model.

    Attributes:
      data_note: what the data is.
      classes: the labels' names, if they are classes.
      inputs: whatever else a user of the saved model needs to know.
    """

    train: Clients
    validation: Clients
    test: Clients
    model: Model
    data_note: str
    classes: Sequence[str] = ()
    inputs: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def splits(self) -> dict[str, Clients]:
        return {"train": self.train, "validation": self.validation, "test": self.test}


@dataclasses.dataclass(frozen=True)
class TaskKind:
    options: Sequence[Option]
    presets: Presets
    load: Callable[[Settings], Task]


def rates(client: float, server: float = 1.0, **settings: Any) -> dict[str, Any]:
    return {"client_learning_rate": client, "server_learning_rate": server, **settings}

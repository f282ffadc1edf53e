"""What every task provides."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tff_fedopt.data.clients import Clients
from tff_fedopt.models.model import Model
from tff_fedopt.support.options import Option, Settings

type Presets = Mapping[str, Mapping[str, Any]]
"""Settings by algorithm; those under `all` apply to every one."""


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

    @property
    def fingerprint(self) -> str:
        return "-".join(split.fingerprint for split in self.splits().values())


@dataclasses.dataclass(frozen=True)
class TaskKind:
    """`variants` has, by a setting and its value, presets that stand in for `presets`.

    A value of `...` stands for any that is given.
    """

    options: Sequence[Option]
    presets: Presets
    load: Callable[[Settings], Task]
    variants: Mapping[tuple[str, Any], Presets] = dataclasses.field(default_factory=dict)

    def presets_for(self, given: Mapping[str, Any]) -> Presets:
        fitting = (
            own
            for (name, value), own in self.variants.items()
            if (given.get(name) if value is ... else given.get(name) == value)
        )
        return next(fitting, self.presets)


def rates(client: float, server: float = 1.0, **settings: Any) -> dict[str, Any]:
    return {"client_learning_rate": client, "server_learning_rate": server, **settings}

"""What every task provides."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tff_fedopt.data.clients import Clients
from tff_fedopt.models.model import Model
from tff_fedopt.options import Option, Settings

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


@dataclasses.dataclass(frozen=True)
class TaskKind:
    """`tuned` has rates that replace those in `presets` for a run of up to `tuned_rounds`.

    They won sweeps of that length, and may be too high for a longer run.
    """

    options: Sequence[Option]
    presets: Presets
    load: Callable[[Settings], Task]
    tuned: Presets = dataclasses.field(default_factory=dict)
    tuned_rounds: int = 0

    def rules_out_tuned(self, settings: Mapping[str, Any]) -> bool:
        is_long = settings.get("total_rounds", math.inf) > self.tuned_rounds
        return bool(self.tuned and (is_long or settings.get("paper_rates")))


def rates(client: float, server: float = 1.0, **settings: Any) -> dict[str, Any]:
    return {"client_learning_rate": client, "server_learning_rate": server, **settings}

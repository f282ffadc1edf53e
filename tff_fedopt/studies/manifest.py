"""`study.json`: which of a study's runs are the rows of its table, and which only tuned them."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tff_fedopt.studies.trial import Trial
from tff_fedopt.support import files

NAME = "study.json"
_FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Entry:
    """Attributes:
    condition: the values that it is compared under.
    runs: their names, one for each seed.
    tuning: the names of the runs that chose its `tuned` settings.
    edges: the tuned settings whose best value was the highest or lowest tried.
    is_best: in a sweep, whether it won by validation. Otherwise None, and the test decides.
    """

    label: str
    condition: Mapping[str, Any]
    runs: Sequence[str]
    tuning: Sequence[str] = ()
    tuned: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    edges: Sequence[str] = ()
    is_best: bool | None = None

    @classmethod
    def of(
        cls,
        label: str,
        condition: Mapping[str, Any],
        trials: Sequence[Trial],
        tuning: Sequence[Trial] = (),
        **rest: Any,
    ) -> Entry:
        runs, others = ([trial.settings.experiment_name for trial in g] for g in (trials, tuning))
        return cls(label, condition, runs, others, **rest)


def write(folder: Path, entries: Sequence[Entry]) -> None:
    with files.replacing(folder / NAME) as draft:
        rows = list(map(dataclasses.asdict, entries))
        draft.write_text(json.dumps({"format": _FORMAT, "rows": rows}, indent=2) + "\n")


def read(folder: Path) -> list[Entry]:
    return [Entry(**row) for row in json.loads((folder / NAME).read_text())["rows"]]

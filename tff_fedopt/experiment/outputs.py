"""A run's folders, laid out as google-research/federated's trainer lays them out."""

import contextlib
import importlib.util
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import tree

from tff_fedopt.errors import InputError
from tff_fedopt.support import files, options
from tff_fedopt.training import tables

FORMAT = 1


class Outputs:
    """`renamed` gives the column for a metric's name."""

    def __init__(self, root: Path, name: str, renamed: Callable[[str], str] = str):
        self.renamed = renamed
        self.checkpoints, self.logdir, self.results = (
            root.expanduser() / kind / name for kind in ("checkpoints", "logdir", "results")
        )
        self.metrics = self.results / "experiment.metrics.csv"
        self.summary = self.results / "summary.json"

    @contextlib.contextmanager
    def owned(self) -> Iterator[None]:
        """Keeps a second run from writing under the same name."""
        for folder in (self.checkpoints, self.results):
            folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.checkpoints / ".lock").acquire(timeout=0)
        except filelock.Timeout:
            raise InputError(
                f"Another run is writing to {self.results}. Wait for it, or choose another "
                "--experiment_name."
            ) from None
        with lock:
            yield

    def write_settings(self, settings: Mapping[str, Any]) -> None:
        rows = [(k, tables.as_cell(v)) for k, v in settings.items()]
        tables.write(self.results / "hparams.csv", [("", 0), *rows])  # as pandas saves a Series

    def write_summary(self, summary: Mapping[str, Any]) -> dict[str, Any]:
        plain = tree.map_structure(_for_json, {"format": FORMAT, **summary})
        with files.replacing(self.summary) as draft:
            draft.write_text(json.dumps(plain, indent=2) + "\n")
        return plain


def _for_json(value: Any) -> Any:
    value = options.plain(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


class MetricsLog:
    """The CSV files and TensorBoard events of a run that resumes after `last_round`."""

    def __init__(self, outputs: Outputs, last_round: int):
        self._renamed = outputs.renamed
        self._rounds = tables.RoundTable(outputs.metrics, last_round)
        self._clients = tables.RoundTable(outputs.results / "clients.metrics.csv", last_round)
        self._events = None
        if importlib.util.find_spec("tensorboard"):  # an exported run's host may lack it
            from tff_fedopt.experiment.events import EventLog

            self._events = EventLog(outputs.logdir, last_round + 1)

    def append(self, round_number: int, row: tables.Row, clients: Sequence[tables.Row]) -> None:
        row = {self._renamed(name): value for name, value in row.items()}
        self._rounds.append([{"round_num": round_number, **row}])
        if self._events:
            self._events.append(round_number, row)
        if clients:
            self._clients.append([{"round_num": round_number, **client} for client in clients])

    def sync(self) -> None:
        self._rounds.sync()
        self._clients.sync()

    def close(self) -> None:
        if self._events:
            self._events.close()

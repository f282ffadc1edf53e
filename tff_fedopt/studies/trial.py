"""One run of a study, as a worker performs it."""

import contextlib
import csv
import dataclasses
import functools
import json
import math
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from tff_fedopt.data.clients import digest
from tff_fedopt.errors import DivergedError
from tff_fedopt.experiment import run
from tff_fedopt.experiment.interrupts import Interrupted
from tff_fedopt.experiment.outputs import Outputs
from tff_fedopt.experiment.settings import parts, resolve
from tff_fedopt.studies import reuse
from tff_fedopt.support import files, plugins
from tff_fedopt.support.options import Settings

_running: dict[Path, tuple[threading.Event, threading.Event]] = {}
_LAST_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Trial:
    """Its name follows from its settings, so studies in one folder share what they have run."""

    given: Mapping[str, Any]
    folder: Path
    saves_model: bool = False

    @functools.cached_property
    def settings(self) -> Settings:
        given = resolve.anchored(self.given)
        settings = resolve.resolve(given)
        code = digest(np.array(resolve.identity(settings) + str(settings.get("data_path"))))[:10]
        name = f"{parts.label(settings.algorithm)}_seed{settings.seed}_{code}"
        records = (self.folder / "trials").glob(f"{name}_[0-9]*.json")
        lengths = {int(record.stem.rpartition("_")[2]) for record in records}
        if settings.total_rounds not in lengths and max(lengths, default=0) > settings.total_rounds:
            name += f"_to_{settings.total_rounds}"  # the shared run is past this point already
        return resolve.resolve(
            {**given, "root_output_dir": str(self.folder), "experiment_name": name}
        )

    @property
    def outputs(self) -> Outputs:
        return Outputs(self.folder, self.settings.experiment_name)

    @property
    def record(self) -> Path:
        settings = self.settings
        return self.folder / "trials" / f"{settings.experiment_name}_{settings.total_rounds}.json"

    def result(self) -> dict[str, Any] | None:
        """What `perform` gave, if it has finished."""
        return json.loads(self.record.read_text()) if self.record.exists() else None

    def is_done(self) -> bool:
        if not (result := self.result()):
            return False
        lacks_model = self.saves_model and not (self.outputs.results / "model.keras").exists()
        return not (lacks_model and result["status"] == "finished")

    def check(self, *, threads: int | None = None, objects: bytes = b"") -> None:
        """Loads its data and builds its algorithm, either of which may refuse its settings."""
        self.folder.mkdir(parents=True, exist_ok=True)
        reuse.experiment(self._here(threads, objects), save_model=False)

    def _here(self, threads: int | None, objects: bytes) -> Settings:
        plugins.adopt_objects(objects)
        settings = self.settings
        return Settings({**settings, "threads": settings.threads or threads}, settings.given)

    def perform(self, *, threads: int | None = None, objects: bytes = b"") -> dict[str, Any]:
        """Its status and the two losses that it may be judged by. Neither is of test data."""
        settings, outputs, save_model = self._here(threads, objects), self.outputs, self.saves_model
        self.record.parent.mkdir(parents=True, exist_ok=True)
        # A worker whose driver was killed may still be at it.
        lock = filelock.FileLock(self.record.with_name(f".{settings.experiment_name}.lock"))
        with lock, _stoppable(self.folder) as stop:
            result = self.result()
            if result and not save_model:
                return result
            try:
                summary = run.run(
                    settings,
                    outputs,
                    lambda resumed: reuse.experiment(resumed, save_model),
                    quiet=True,
                    stop=stop,
                )
                result = {"status": "finished", "train_loss": _train_loss(outputs)}
                if not summary["validation_is_test"]:
                    loss = summary["validation"]["loss"]
                    result["validation_loss"] = math.inf if loss is None else loss
            except Interrupted:
                if not stop.is_set():  # it is this process that was interrupted
                    raise
                return {"status": "interrupted"}
            except DivergedError:
                result = {"status": "diverged"}
            with files.replacing(self.record) as draft:
                draft.write_text(json.dumps(result))
        return result


@contextlib.contextmanager
def _stoppable(folder: Path) -> Iterator[threading.Event]:
    stop, ended = _running[folder] = threading.Event(), threading.Event()
    try:
        yield stop
    finally:
        ended.set()


def stop_trial(folder: Path, seconds: float) -> None:
    """Has this worker's trial of that study, if any, write a checkpoint and end."""
    if folder in _running:
        stop, ended = _running[folder]
        stop.set()
        ended.wait(seconds)


def _train_loss(outputs: Outputs) -> float:
    """The mean over the last tenth of the rounds that had clients."""
    with outputs.metrics.open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if int(row["client_work/clients/valid"] or 0)]
    losses = [
        float(row["client_work/train/loss"]) for row in rows[-math.ceil(len(rows) * _LAST_SHARE) :]
    ]
    return float(np.mean(losses)) if losses else math.inf

"""Writes an experiment as a folder that trains without TensorFlow."""

import importlib.metadata
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tqdm

from tff_fedopt import files
from tff_fedopt.assembly.experiment import experiment_for
from tff_fedopt.bundle import main as bundle_main
from tff_fedopt.bundle.recording import record
from tff_fedopt.data import stored
from tff_fedopt.data.clients import Clients
from tff_fedopt.errors import InputError
from tff_fedopt.options import Settings
from tff_fedopt.runtime import backends, values
from tff_fedopt.settings import resolve
from tff_fedopt.tasks.catalog import TASKS
from tff_fedopt.training import scoring
from tff_fedopt.training.federation import federation_for

_PACKAGE = Path(__file__).parents[1]
_PURE_PYTHON_NEEDS = ("absl-py", "filelock", "tqdm")
_RESIDENT_BYTES = 4 << 30
_RUN = '''"""Trains the exported experiment. Needs only JAX and NumPy; see --help."""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE / "lib"))

from tff_fedopt.cli import bundled

bundled.run(HERE)
'''


def export(settings: Settings, folder: Path, chunk_size: int) -> None:
    if settings.centralised:
        raise InputError("A centralised run cannot be exported.")
    if folder.exists():
        raise InputError(f"{folder} exists already. Remove it, or name another with --bundle.")
    task = TASKS[settings.task].load(settings)
    with backends.using("threads"), files.replacing(folder) as draft:
        experiment = experiment_for(settings, task)
        process, state = experiment.process, experiment.initial_state
        splits = task.splits()
        if task.test is task.validation:
            del splits["test"]
        limits = {"train": settings.max_elements_per_client}
        data = {
            name: _store(split, limits.get(name), draft / "data" / name)
            for name, split in splits.items()
        }
        size = sum(path.stat().st_size for path in (draft / "data").rglob("*.bin"))
        resident_bytes = size if size <= _RESIDENT_BYTES else 0

        def save(name: str, computation: Any, calls: list[Any], width: int = chunk_size) -> None:
            record(computation, calls, draft / "programs" / name, width, resident_bytes)

        federation = federation_for(settings, data["train"])
        width, work = min(federation.clients_per_round, chunk_size), federation.local_work
        epochs, largest = (
            work.max_epochs or settings.client_epochs_per_round,
            _largest(data["train"]),
        )
        blank, assignment = process.initial_client_state(0.0), {"salt": 0, "weight": 0.0}
        cohorts = [[federation.batches(client, 0, epochs)] * width for client in largest]
        save(
            "round",
            process.round,
            [(state, c, [blank] * width, [assignment] * width) for c in cohorts],
            width,
        )
        save("weigh", process.weigh, [(cohort,) for cohort in cohorts], width)
        save("initial_client_state", process.initial_client_state, [(0.0,)])
        held_out = [
            scoring.batches_of(s, c)
            for name, s in data.items()
            if name != "train"
            for c in _largest(s)
        ]
        weights, scorer = state.global_model_weights, experiment.scorer
        save(
            "evaluate", scorer.evaluate, [(weights, [batches] * chunk_size) for batches in held_out]
        )
        save("finalize", scorer.finalize, [(scorer.evaluate(weights, []).report,)])
        np.savez(
            draft / "state.npz",
            *values.structure_for(process.round.type_signature.parameter[0]).split(state),
        )
        manifest = {
            "format": bundle_main.FORMAT,
            "settings": dict(settings),
            "short_run_rates": resolve.short_run_rates(settings),
            "clients_per_round": federation.clients_per_round,
            "facts": experiment.facts(),
            "is_private": process.is_private,
            "data_fingerprint": experiment.data_fingerprint,
            "resident_bytes": resident_bytes,
        }
        (draft / "bundle.json").write_text(json.dumps(manifest, indent=2) + "\n")
        (draft / "run.py").write_text(_RUN)
        copy_code(draft / "lib")


def _store(split: Clients, limit: int | None, folder: Path) -> stored.StoredClients:
    folder.mkdir(parents=True)
    clients = tqdm.trange(len(split), desc=f"Preparing {folder.name}", unit="client", delay=1)
    stored.write(folder, split.ids, (split.examples(client, limit) for client in clients))
    return stored.StoredClients(folder)


def _largest(split: stored.StoredClients) -> list[int]:
    """Of each group of clients whose arrays are alike."""
    return [
        int(np.argmax(np.where(split.groups == g, split.sizes, -1)))
        for g in np.unique(split.groups)
    ]


def copy_code(folder: Path) -> None:
    """This package, and the pure-Python ones that its round loop imports, with their licences."""
    shutil.copytree(_PACKAGE, folder / _PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(_PACKAGE / "bundle" / "tree_on_jax.py", folder / "tree.py")
    for name in _PURE_PYTHON_NEEDS:
        for file in importlib.metadata.files(name) or ():
            if file.suffix != ".pyc" and ".." not in file.parts:
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(str(file.locate()), folder / file)

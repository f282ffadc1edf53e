"""Writes an experiment as a folder that trains without TensorFlow."""

import importlib.metadata
import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import tqdm
import tree

from tff_fedopt.backends import contexts
from tff_fedopt.backends.plan import values
from tff_fedopt.bundle import main as bundle_main
from tff_fedopt.bundle.recording import record
from tff_fedopt.data import stored
from tff_fedopt.data.clients import Clients
from tff_fedopt.errors import InputError
from tff_fedopt.experiment.assembly.experiment import experiment_for
from tff_fedopt.experiment.cohorts import federation_for
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.support import files
from tff_fedopt.support.options import Settings
from tff_fedopt.tasks.catalog import TASKS
from tff_fedopt.training import scoring

_PACKAGE = Path(__file__).parents[1]
_PURE_PYTHON_NEEDS = ("absl-py", "filelock", "lazy-loader", "tqdm")
_RESIDENT_BYTES = 4 << 30
"""Data up to this size is stored plain, and kept on the device. More is compressed."""
_SAMPLED_CLIENTS = 50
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
    resolve.require_rates(settings)
    task = TASKS[settings.task].load(settings)
    with contexts.using("threads"), files.replacing(folder) as draft:
        experiment = experiment_for(settings, task)
        process, state = experiment.process, experiment.initial_state
        splits = task.splits()
        if task.test is task.validation:
            del splits["test"]
        limits = {"train": settings.max_elements_per_client}
        sizes = [_estimated_bytes(split, limits.get(name)) for name, split in splits.items()]
        plain, compressed = np.sum(sizes, axis=0)
        is_large = bool(plain > _RESIDENT_BYTES)
        _check_room(folder, compressed if is_large else plain)
        data = {
            name: _store(split, limits.get(name), draft / "data" / name, compress=is_large)
            for name, split in splits.items()
        }
        resident_bytes = sum(path.stat().st_size for path in (draft / "data").rglob("*.bin"))

        def save(name: str, computation: Any, calls: list[Any], width: int = chunk_size) -> None:
            record(computation, calls, draft / "programs" / name, width, resident_bytes)

        federation = federation_for(settings, data["train"])
        width, work = min(federation.clients_per_round, chunk_size), federation.local_work
        epochs = work.max_epochs or settings.client_epochs_per_round
        largest = _largest(data["train"])
        blank, assignment = process.initial_client_state(0.0), {"salt": 0, "weight": 0.0}
        cohorts = _cohorts([federation.batches(client, 0, epochs) for client in largest], width)
        calls = [(state, c, [blank] * len(c), [assignment] * len(c)) for c in cohorts]
        save("round", process.round, calls, width)
        save("weigh", process.weigh, [(cohort,) for cohort in cohorts], width)
        save("initial_client_state", process.initial_client_state, [(0.0,)])
        held_out = [
            scoring.batches_of(s, c)
            for name, s in data.items()
            if name != "train"
            for c in _largest(s)
        ]
        weights, scorer = state.global_model_weights, experiment.scorer
        save("evaluate", scorer.evaluate, [(weights, c) for c in _cohorts(held_out, chunk_size)])
        save("finalize", scorer.finalize, [(scorer.evaluate(weights, []).report,)])
        np.savez(
            draft / "state.npz",
            *values.structure_for(process.round.type_signature.parameter[0]).split(state),
        )
        manifest = {
            "format": bundle_main.FORMAT,
            "settings": dict(settings),
            "given": list(settings.given),
            "clients_per_round": federation.clients_per_round,
            "facts": experiment.facts(),
            "is_private": process.is_private,
            "frozen": process.frozen,
            "epsilons": experiment.epsilons,
            "data_fingerprint": experiment.data_fingerprint,
            "resident_bytes": resident_bytes,
        }
        (draft / "bundle.json").write_text(json.dumps(manifest, indent=2) + "\n")
        (draft / "run.py").write_text(_RUN)
        copy_code(draft / "lib")


def _estimated_bytes(split: Clients, limit: int | None) -> np.ndarray:
    """Plain and compressed, from a sample of clients."""
    sample = range(0, len(split), len(split) // _SAMPLED_CLIENTS + 1)
    sizes = np.zeros(2)
    for client in sample:
        arrays = tree.flatten(split.examples(client, limit))
        sizes += sum(array.nbytes for array in arrays), len(stored.compressed(arrays))
    counts = np.minimum(split.sizes, limit or np.inf)
    return sizes * counts.sum() / max(counts[sample].sum(), 1)


def _check_room(folder: Path, needed: float) -> None:
    room = shutil.disk_usage(folder.parent).free
    if 1.1 * needed > room:
        raise InputError(
            f"The bundle's data takes about {needed / 1e9:,.1f} GB, and {folder.parent} has room "
            f"for {room / 1e9:,.1f} GB. Name a folder on a larger disk with --bundle."
        )


def _store(
    split: Clients, limit: int | None, folder: Path, *, compress: bool
) -> stored.StoredClients:
    folder.mkdir(parents=True)
    clients = tqdm.trange(len(split), desc=f"Preparing {folder.name}", unit="client", delay=1)
    stored.write(
        folder, split.ids, (split.examples(client, limit) for client in clients), compress=compress
    )
    return stored.StoredClients(folder)


def _cohorts(clients: list[Any], width: int) -> list[list[Any]]:
    """Of one chunk and of several, which are run by different programs."""
    return [[client] * size for client in clients for size in (width, width + 1)]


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

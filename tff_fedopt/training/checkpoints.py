"""Checkpoints: the server's state in one atomic file, the clients' in a store beside it."""

import json
import logging
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tree

from tff_fedopt.errors import InputError
from tff_fedopt.support import aligned, files
from tff_fedopt.training.client_store import ClientStore

FORMAT = 2
_KEPT = 2
_NOTES = "notes.json"
_BEST = "best"
_FROZEN = "frozen.npz"
_OTHERS = "global_model_weights/non_trainable"


class Checkpoint(NamedTuple):
    notes: dict[str, Any]
    """`round`, `clients` (how many have a state) and whatever else was saved with it."""
    arrays: dict[str, np.ndarray]

    def restore(self, like: Any) -> Any:
        """The saved state, in the structure of `like`."""
        return _restored(like, {k: a for k, a in self.arrays.items() if not _is_of_best(k)})

    def restore_best(self, like: Any) -> Any:
        """The weights that had the best validation loss."""
        arrays = {k: a for k, a in self.arrays.items() if _is_of_best(k)}
        arrays |= {_in_best(name): self.arrays[name] for name in self.notes.get("frozen", ())}
        return _restored({_BEST: like}, arrays)[_BEST]


def _is_of_best(name: str) -> bool:
    return name.partition("/")[0] == _BEST


def _in_best(name: str) -> str:
    return f"{_BEST}/{name.partition('/')[2]}"


def _restored(like: Any, saved: dict[str, np.ndarray]) -> Any:
    expected = _named(like)
    layout = [{k: (a.shape, a.dtype) for k, a in arrays.items()} for arrays in (expected, saved)]
    if differing := {name for name, _ in layout[0].items() ^ layout[1].items()}:
        raise InputError(f"The checkpoint is of another model: {min(differing)} differs.")
    return tree.unflatten_as(like, [saved[name] for name in expected])


def _named(state: Any) -> dict[str, Any]:
    return {"/".join(map(str, path)): leaf for path, leaf in tree.flatten_with_path(state)}


class Checkpoints:
    def __init__(self, folder: Path):
        self._folder = folder

    def _paths(self) -> list[Path]:
        return sorted(self._folder.glob("round_*.npz"), key=_round_of)

    def latest(self) -> Checkpoint | None:
        """The newest that is whole."""
        paths = self._paths()
        for path in reversed(paths):
            try:
                with np.load(path) as archive:
                    arrays = dict(archive)
                notes = json.loads(arrays.pop(_NOTES).item())
            except (zipfile.BadZipFile, EOFError, ValueError, KeyError) as error:
                logging.warning("%s is damaged (%s); trying the checkpoint before.", path, error)
                continue
            if notes["format"] > FORMAT:
                raise InputError(f"{path} was written by a newer release of tff_fedopt.")
            return Checkpoint(notes, arrays | (self._frozen() if notes.get("frozen") else {}))
        if paths:
            raise InputError(
                f"Every checkpoint in {self._folder} is damaged. Move it to start again."
            )
        return None

    def _frozen(self) -> dict[str, np.ndarray]:
        try:
            with np.load(self._folder / _FROZEN) as archive:
                return {name: aligned.read_only(array) for name, array in archive.items()}
        except (zipfile.BadZipFile, EOFError, ValueError, FileNotFoundError) as error:
            raise InputError(
                f"The frozen weights in {self._folder / _FROZEN} are damaged: {error}. Copy that "
                "file from another run with these settings."
            ) from None

    def open_store(self, checkpoint: Checkpoint | None) -> ClientStore:
        """The clients' states as of `checkpoint`."""
        path = self._folder / "clients.sqlite"
        notes = checkpoint.notes if checkpoint else {"round": 0, "clients": 0}
        for damaged in self._paths():
            if _round_of(damaged) > notes["round"]:
                damaged.rename(damaged.with_suffix(".damaged"))
        store = ClientStore(path, notes["round"])
        if store.count() != notes["clients"]:
            raise InputError(
                f"{path} has {store.count()} of the checkpoint's {notes['clients']} clients."
            )
        return store

    def save(
        self,
        round_number: int,
        state: Any,
        store: ClientStore,
        notes: Mapping[str, Any],
        best: Any = (),
        frozen: Sequence[int] = (),
    ) -> None:
        """The `frozen` non-trainable weights are written once, to a file of their own."""
        arrays, names = _named(state) | _named({_BEST: best}), [f"{_OTHERS}/{n}" for n in frozen]
        shared = {name: arrays.pop(name) for name in names}
        for name in names:
            arrays.pop(_in_best(name), None)
        if shared and not (round_number and (self._folder / _FROZEN).exists()):
            self._write(_FROZEN, shared)
        # The clients go first: until the server's file exists, their new rows belong to nothing.
        own = {"format": FORMAT, "round": round_number, "clients": store.save(round_number)}
        arrays[_NOTES] = np.array(json.dumps({**own, "frozen": names, **notes}))
        self._write(f"round_{round_number:08}.npz", arrays)
        paths = self._paths()
        for old in paths[:-_KEPT]:
            old.unlink()
        store.forget_before(_round_of(paths[-_KEPT:][0]))

    def _write(self, name: str, arrays: dict[str, Any]) -> None:
        with files.replacing(self._folder / name) as draft:
            np.savez(draft, allow_pickle=False, **arrays)


def _round_of(path: Path) -> int:
    return int(path.stem.removeprefix("round_"))

"""The files that a study's trials read, which must stay as they were for its results to compare."""

import functools
import hashlib
import json
from pathlib import Path

import filelock

from tff_fedopt.errors import InputError
from tff_fedopt.support import files, plugins
from tff_fedopt.support.options import Settings

type Stamps = dict[str, str]
_NAME = "sources.json"


def places(settings: Settings) -> tuple[str | None, ...]:
    own_data = None if settings.get("tfds_name") else settings.get("data_path")
    model = settings.model if plugins.is_model_file(settings.get("model", "")) else None
    return settings.get("data_dir"), own_data, settings.initial_weights, model


def checked(settings: Settings, folder: Path) -> Stamps:
    """What tells each file from another version of it, which must be as the study recorded."""
    data_dir, *own = places(settings)
    stamps = {path: _digest(_states(Path(path))) for path in own if path}
    # Official files are huge and never edited, but a stand-in may make way for one.
    official = Path(data_dir).expanduser().glob("[!.]*.sqlite*") if data_dir else ()
    stamps |= {path.name: str(path.stat().st_size) for path in official}
    for name, before in _recorded(folder).items():
        if stamps.get(name, before) != before:
            raise InputError(
                f"{name} has changed since the study in {folder} read it. Restore it, or choose "
                "another --study_name."
            )
    return stamps


def record(stamps: Stamps, folder: Path) -> None:
    with filelock.FileLock(folder / f".{_NAME}.lock"):
        if stamps.keys() - (recorded := _recorded(folder)).keys():
            with files.replacing(folder / _NAME) as draft:
                draft.write_text(json.dumps(stamps | recorded))


def _recorded(folder: Path) -> Stamps:
    return json.loads((folder / _NAME).read_text()) if (folder / _NAME).exists() else {}


def _states(place: Path) -> tuple[tuple[Path, int, int], ...]:
    found = filter(Path.is_file, [place, *sorted(place.rglob("[!.]*", recurse_symlinks=True))])
    return tuple((path, path.stat().st_size, path.stat().st_mtime_ns) for path in found)


@functools.lru_cache(8)
def _digest(states: tuple[tuple[Path, int, int], ...]) -> str:
    sha = hashlib.sha256()
    for path, *_ in states:
        with path.open("rb") as file:
            sha.update(bytes(path) + hashlib.file_digest(file, "sha256").digest())
    return sha.hexdigest()

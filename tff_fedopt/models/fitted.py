"""What a saved model took from the data that it was trained on, which its weights rely on."""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any

from tff_fedopt.data.features import Encoding
from tff_fedopt.errors import InputError

NOTES = "tff_fedopt.json"
"""A copy of `model.json` inside `model.keras`, where Keras passes over it."""
type Scaling = tuple[Any, Any]
"""The scale and offset of a `Rescaling` layer."""


@dataclasses.dataclass(frozen=True)
class Fitted:
    """Attributes: `model` is the name of a default model, if the file records one."""

    classes: list[str]
    encoding: Encoding | None
    inputs: Scaling | None
    labels: Scaling | None
    model: str | None
    words: dict[str, Any] | None


def read(place: str | None) -> Fitted | None:
    """Of a model that a run saved, in any release; any other file has only weights."""
    path = Path(place or "").expanduser()
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))["config"]
            if NOTES in archive.namelist():
                notes = json.loads(archive.read(NOTES))
            elif path.with_suffix(".json").is_file():
                notes = json.loads(path.with_suffix(".json").read_bytes())
            else:
                return None
        return _fitted(notes, config.get("layers", [])) if "classes" in notes else None
    except (KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}, or the .json file beside it, is damaged: {error}") from None


def _fitted(notes: dict[str, Any], layers: list[Any]) -> Fitted:
    encoding = None
    if "numeric_columns" in notes:
        scales = {name: tuple(scale) for name, scale in notes["numeric_columns"].items()}
        encoding = Encoding(scales, notes["categorical_columns"])
    if encoding or "words" in notes:
        layers = layers[-1]["config"]["layers"]  # behind the ops that encode the columns
    scalings = [
        (layer["config"]["scale"], layer["config"]["offset"])
        if layer["class_name"] == "Rescaling"
        else None
        for layer in layers
    ]
    inputs, labels = next(filter(None, scalings[:-1]), None), next(reversed(scalings), None)
    return Fitted(
        notes["classes"], encoding, inputs, labels, notes.get("model"), notes.get("words")
    )

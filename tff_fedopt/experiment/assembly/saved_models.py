"""Trained weights in Keras's own files."""

import json
import zipfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt.errors import InputError
from tff_fedopt.models import adapters, fitted, model_files
from tff_fedopt.models.model import Model
from tff_fedopt.support import files, memory
from tff_fedopt.tasks.task import Task


def built(task: Task, weights: tff.learning.models.ModelWeights) -> Any:
    memory.release(sum(array.nbytes for group in weights for array in group))  # earlier copies
    trained = task.model.build()
    for variables, values in zip(_weights_of(task.model.fed(trained)), weights, strict=True):
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
    return trained


def save(task: Task, weights: tff.learning.models.ModelWeights, folder: Path) -> None:
    notes = json.dumps({"classes": list(task.classes), **task.inputs}, indent=2) + "\n"
    model = task.model.export(built(task, weights))
    model_files.save(model, folder / "model.keras", {fitted.NOTES: notes})
    with files.replacing(folder / "model.json") as draft:
        draft.write_text(notes)


def load_weights(model: Model, file: str | Path) -> tff.learning.models.ModelWeights:
    """From a file that `save` wrote, in any release, or one of the task's bare model."""
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"--initial_weights names {path}, which is not a file.")
    holder, advice = model.build(), ""
    if model.body and not fitted.read(str(path)):
        holder = model.body(holder)
        advice = f" If a run saved it, put its model.json beside it, as {path.stem}.json."
    else:
        holder = model.export(holder)
    expected = _shapes(holder)
    try:
        if not model_files.is_of_keras_2(path):
            holder.load_weights(path)
            adapters.restore(holder, path, with_flags=False)
        elif not isinstance(holder, keras.Model):
            with model_files.upgraded(path) as readable:
                holder.load_weights(readable)
        elif advice:  # its scaling would be lost
            raise ValueError("it is of Keras 2, and the model of Keras 3.")
        else:
            holder = model_files.load_model(path)
        if _shapes(holder) != expected:
            raise ValueError(f"their shapes are {_shapes(holder)}, and not {expected}.")
    except (
        ValueError,
        TypeError,
        KeyError,
        OSError,
        zipfile.BadZipFile,
        tf.errors.OpError,
    ) as error:
        raise InputError(
            f"{path} does not hold Keras weights for this model: {error}{advice}"
        ) from None
    return tff.learning.models.ModelWeights(
        *([variable.numpy() for variable in variables] for variables in _weights_of(holder))
    )


def _weights_of(model: Any) -> tuple[list[Any], list[Any]]:
    return model.trainable_weights, model.non_trainable_weights


def _shapes(model: Any) -> list[list[tuple[int, ...]]]:
    return [[tuple(variable.shape) for variable in variables] for variables in _weights_of(model)]

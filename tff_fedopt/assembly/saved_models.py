"""Trained weights in Keras's own files."""

import json
import zipfile
from pathlib import Path
from typing import TypeAlias

import tensorflow as tf
import tensorflow_federated as tff

from tff_fedopt import files
from tff_fedopt.errors import InputError
from tff_fedopt.models.model import Model
from tff_fedopt.tasks.task import Task

ModelWeights: TypeAlias = tff.learning.models.ModelWeights


def save(task: Task, weights: ModelWeights, folder: Path) -> None:
    trained = task.model.build()
    weights.assign_weights_to(trained)
    with files.replacing(folder / "model.keras") as draft:
        task.model.export(trained).save(draft)
    with files.replacing(folder / "model.json") as draft:
        draft.write_text(
            json.dumps({"classes": list(task.classes), **task.inputs}, indent=2) + "\n"
        )


def load_weights(model: Model, path: Path) -> ModelWeights:
    """From a file that `save` wrote, or any with weights for the task's model."""
    if not path.is_file():
        raise InputError(f"--initial_weights names {path}, which is not a file.")
    trained = model.build()
    try:
        model.export(trained).load_weights(path)
    except (ValueError, KeyError, OSError, zipfile.BadZipFile, tf.errors.OpError) as error:
        raise InputError(f"{path} does not hold Keras weights for this model: {error}") from None
    return ModelWeights.from_model(trained).convert_variables_to_arrays()

"""A built model and data in memory, saved as the files that flags can name.

So a run from Python can be resumed, repeated and given to workers like any other.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tff_fedopt.errors import InputError
from tff_fedopt.experiment.settings import resolve
from tff_fedopt.support import plugins
from tff_fedopt.support.installation import import_tff

_FOLDER = "inputs"


def as_settings(
    settings: Mapping[str, Any], model: Any, clients: Any, validation: Any = None, test: Any = None
) -> dict[str, Any]:
    given = {name: value for name, value in settings.items() if value is not None}
    root = given.get("root_output_dir", resolve.OPTIONS["root_output_dir"].default)
    root, built = Path(root).expanduser(), None
    if clients is None and (validation is not None or test is not None):
        raise InputError("validation and test go with clients.")
    if clients is not None and (clash := given.keys() & {"task", "data_path"}):
        raise InputError(f"clients and {min(clash)} each name the data: drop one.")
    if isinstance(model, str | os.PathLike):
        given["model"] = os.fspath(model)
    elif model is not None:
        import_tff()
        from tff_fedopt.model_view import keras_models
        from tff_fedopt.models import model_files

        if not isinstance(built := model, keras_models.MODELS):
            raise InputError(f"model must be a Keras model, or as for --model, but is {model!r}.")
        keras_models.require_tensorflow_backend()
        given["model"] = str(model_files.lent(model, root / _FOLDER))
    if clients is None:
        return given
    return with_data(given, {"train": clients, "validation": validation, "test": test}, root, built)


def with_data(
    given: Mapping[str, Any], splits: Mapping[str, Any], root: Path, model: Any
) -> dict[str, Any]:
    from tff_fedopt.data.sources import in_memory

    is_whole = plugins.is_model_file(given.get("model", ""))
    return in_memory.saved(splits, given, root / _FOLDER, is_whole=is_whole, model=model)

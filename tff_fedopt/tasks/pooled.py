"""From any source's examples to a task: clients, held-out splits, preprocessing and a model."""

import dataclasses
import functools
import hashlib
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tree

from tff_fedopt.data.clients import Clients, MappedClients
from tff_fedopt.data.examples import Examples, one_label_each
from tff_fedopt.data.features import Encoding, Table, packed
from tff_fedopt.errors import InputError
from tff_fedopt.support import plugins
from tff_fedopt.support.options import Option, Settings
from tff_fedopt.tasks import dealing
from tff_fedopt.tasks.task import Presets, Task, rates

if TYPE_CHECKING:
    from tff_fedopt.models.fitted import Fitted

OPTIONS = [
    *dealing.SPLIT_OPTIONS,
    Option(
        "model",
        str,
        "auto",
        "auto, linear, mlp, linear_mlp, cnn, words, FILE.py:FUNCTION, or a .keras file.",
    ),
]
OBJECTIVE = Option("objective", ("auto", "classification", "regression"), "auto", "By the labels.")
PRESETS: Presets = {
    "fedavg": rates(0.1),
    "fedavgm": rates(0.1, 0.3),
    "fedadam": rates(0.1, 0.01, server_adam_epsilon=1e-3),
    "fedyogi": rates(0.1, 0.01, server_yogi_epsilon=1e-3),
    "fedadagrad": rates(0.1, 0.1, server_adagrad_epsilon=1e-3),
}


def task_of(examples: Examples, settings: Settings, note: str, *, scaled: bool = False) -> Task:
    """`scaled` inputs need no standardising by the default model."""
    from tff_fedopt.models import fitted

    start, x, name = fitted.read(settings.initial_weights), examples.x, settings.model
    texts = x.texts if isinstance(x, Table) else {}
    if isinstance(x, np.ndarray) and x.dtype.kind == "U":
        texts = {"": x}
    if plugins.is_model_file(name) or (texts and plugins.is_own(name)):
        return _of_whole_model(examples, settings, start, note)
    y, classes = _labels(examples, settings.get("objective", "auto"), start)
    dealt = dealing.deal(examples, y, settings)
    has_columns, encoding = isinstance(x, Table) and bool(x.features), start and start.encoding
    if start and (bool(encoding), bool(start.words)) != (has_columns, bool(texts)):
        takes, given = _inputs(bool(encoding), bool(start.words)), _inputs(has_columns, bool(texts))
        raise InputError(f"The model in --initial_weights takes {takes}, not {given}.")
    if has_columns and not encoding:
        encoding = Encoding.fit(x, dealt.rows[0])
    fitting = _Fitting(settings, start, dealt, y, len(classes), encoding or None)
    splits, model, about = fitting.on_text(x, texts) if texts else fitting.on_numbers(x, scaled)
    if encoding:
        about |= {"numeric_columns": encoding.scales, "categorical_columns": encoding.vocabularies}
    kind = f"{len(classes)} classes" if classes else "regression"
    train, validation, test = splits
    return Task(train, validation, test, model, f"{note}; {kind}{dealt.note}", classes, about)


def _inputs(has_columns: bool, has_text: bool) -> str:
    return " and ".join(["a table's columns"] * has_columns + ["text"] * has_text) or "arrays"


@dataclasses.dataclass(frozen=True)
class _Fitting:
    """Makes the splits, one of our models or a function's, and the notes to save with that."""

    settings: Settings
    start: "Fitted | None"
    dealt: dealing.Dealt
    y: np.ndarray
    classes: int
    encoding: Encoding | None

    def on_numbers(self, x: Any, scaled: bool) -> tuple[list[Any], Any, dict[str, Any]]:
        from tff_fedopt.models import own_data

        settings, encoding, name = self.settings, self.encoding, self.settings.model
        splits: list[Any] = self.dealt.splits((encoding.compact(x) if encoding else x, self.y))
        train_x, train_y = splits[0].arrays
        if encoding:
            splits = _mapped(splits, lambda x, y: (packed(*x), y))
            inputs = own_data.Inputs((encoding.width,), "float32", packed(*train_x), encoding)
        else:
            inputs = own_data.Inputs(x.shape[1:], x.dtype.name, train_x, scaled=scaled)
        if self.start and "model" not in settings.given:
            name = self.start.model or "auto"
        model = own_data.model_for(
            name,
            inputs,
            self.classes,
            train_y,
            self.start,
            balanced=self._is_balanced,
            arguments=_arguments(settings),
        )
        return splits, model, {"model": name} if name in own_data.DEFAULTS else {}

    def on_text(self, x: Any, texts: dict[str, Any]) -> tuple[list[Any], Any, dict[str, Any]]:
        from tff_fedopt.models import own_data, words

        settings, encoding, start = self.settings, self.encoding, self.start
        if settings.model not in ("auto", words.NAME):
            raise InputError(f"--model={settings.model} takes no text, as words and your own can.")
        if start and start.words:
            reader = words.Words(**start.words)
            if len(reader.names) != len(texts):
                raise InputError(
                    f"The model in --initial_weights reads the text of {reader.names}."
                )
            texts = dict(zip(reader.names, texts.values(), strict=True))
        elif settings.privacy != "none":
            raise InputError(
                "The default model for text holds the clients' words, which no noise covers. A "
                "private run needs a --model whose tokenizer is public."
            )
        else:
            reader = words.Words.fit(texts, self.dealt.rows[0], settings.text_length)
        inputs = (reader.tokens(texts), *([packed(*encoding.compact(x))] if encoding else []))
        labels = self.y[self.dealt.rows[0]]
        back = (start and start.labels) or own_data.label_scaling(labels, self.classes)
        build = functools.partial(reader.build, self.classes or 1, encoding, back)
        model = dataclasses.replace(
            own_data.with_objective(build, labels, self.classes, back, balanced=self._is_balanced),
            fed=lambda built: reader.taking_packed(built, encoding),
            export=lambda trained: reader.taking_text(trained, encoding),
        )
        return self.dealt.splits((inputs, self.y)), model, {"words": dataclasses.asdict(reader)}

    @property
    def _is_balanced(self) -> bool:
        return self.settings.get("class_weights") == "balanced"


def _mapped(splits: list[Clients], function: Any) -> list[Clients]:
    """A split that stands in for another still does."""
    made = {id(split): MappedClients(split, function) for split in splits}
    return [made[id(split)] for split in splits]


def _arguments(settings: Settings) -> dict[str, Any]:
    return settings.group(f"{settings.model.rpartition(':')[2]}.")


def _of_whole_model(
    examples: Examples, settings: Settings, start: "Fitted | None", note: str
) -> Task:
    from tff_fedopt.models import model_files, whole

    if settings.get("class_weights", "none") != "none":
        raise InputError("--class_weights is for our losses. Weigh the classes in your model's.")
    x, y, fingerprint = _without_columns(examples.x), examples.y, ""
    classes: list[str] = []
    compiled = None
    is_file, labels = plugins.is_model_file(settings.model), one_label_each(y)
    if labels is not None and (labels.dtype.kind in "OSU" or not is_file):  # else, as given
        y, classes = _labels(
            dataclasses.replace(examples, y=labels), settings.get("objective", "auto"), start
        )
        labels = y
    elif labels is not None and not (labels % 1).any():
        labels = labels.astype(np.int64)
    y = tree.map_structure(lambda a: a.astype(np.float32) if a.dtype == np.float64 else a, y)
    if is_file:
        path = Path(settings.model).expanduser()
        if not zipfile.is_zipfile(path):
            raise InputError(f"--model names {path}, which is no file that Keras saved.")
        with path.open("rb") as file:
            fingerprint = hashlib.file_digest(file, "sha256").hexdigest()
        make = functools.partial(model_files.load_model, path)
        compiled = model_files.compile_config(path)
    else:
        function = plugins.function_named(settings.model, "--model")
        make = functools.partial(function, (), len(classes) or 1, **_arguments(settings))
    dealt = dealing.deal(examples, labels, settings)
    model, x = whole.model_for(make, x, y, compiled)
    train, validation, test = dealt.splits((x, y))
    model = dataclasses.replace(model, fingerprint=fingerprint)
    return Task(train, validation, test, model, note + dealt.note, classes)


def _without_columns(x: Any) -> Any:
    if not isinstance(x, Table):
        return x
    if x.features:
        raise InputError(
            "This model takes its inputs as they are, so it cannot have a table's columns "
            f"{', '.join(feature.name for feature in x.features[:10])} scaled and encoded for it. "
            "Name them in --ignore_columns or --text_columns, or give arrays."
        )
    return np.array(list(map(" ".join, zip(*x.texts.values(), strict=True))), object)


def _labels(
    examples: Examples, objective: str, start: "Fitted | None"
) -> tuple[np.ndarray, list[str]]:
    from tff_fedopt.data import labels

    if start and (start.classes or start.labels):
        trained_for = "classification" if start.classes else "regression"
        if objective not in ("auto", trained_for):
            raise InputError(f"The model in --initial_weights is for {trained_for}.")
        if start.classes:
            return labels.as_classes(examples.y, examples.classes, start.classes), start.classes
        objective = trained_for
    return labels.encode(examples.y, objective, examples.classes)
